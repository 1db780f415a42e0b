// The payloads of frames, in protobuf's wire format, so that a reader can skip what a later release adds.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/event.h"

namespace traindiff {

// Encoders throw std::invalid_argument for a value that its decoder would refuse.
std::string encode_header(const Header& header);
std::string encode_closing(const Closing& closing);
// One payload, or several parts if the step is large. Equal fingerprints are stored once in each.
std::vector<std::string> encode_step(const Step& step);

// Decoders throw Malformed or protozero::exception.
Header decode_header(std::string_view payload);
Closing decode_closing(std::string_view payload);
// Reads no event.
int64_t decode_step_index(std::string_view payload);
// The same from a payload's first bytes; nothing unless it begins with its index.
std::optional<int64_t> opening_step_index(std::string_view opening);
// Takes the memory that the result holds from `budget`, and refuses a step that needs more.
Step decode_step(std::string_view payload, size_t& budget);

}  // namespace traindiff
