// A flag's value as a number.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <cstdint>
#include <string_view>

#include "trace/reader.h"

namespace traindiff {

// Throws InputError.
inline int64_t whole_number(std::string_view text, int64_t smallest) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < smallest) {
    throw InputError(fmt::format("'{}' is not a whole number of {} or more.", text, smallest));
  }
  return value;
}

}  // namespace traindiff
