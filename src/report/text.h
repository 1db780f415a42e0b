// Text for people to read in a terminal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/event.h"

namespace traindiff {

// Names come from the user's code and from files. Control characters and bytes that aren't UTF-8 become \xNN.
std::string printable(std::string_view text);

// Printable, with real numbers cut to six digits.
std::string brief(const Value& value);

// Of printable text, in characters.
size_t width(std::string_view text);

// A `quoted command` is one.
std::vector<std::string_view> words_of(std::string_view text);

// Printable lines, each indented and ended. A word longer than a line, or a `quoted command`, is never split.
std::string wrapped(std::string_view text, size_t indent);

// "1,204"
std::string with_commas(int64_t count);

// "1 step", "1,204 steps"
std::string counted(int64_t count, std::string_view noun);

}  // namespace traindiff
