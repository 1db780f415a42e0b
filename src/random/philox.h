// Philox4x32-10, with its key and counter as 64-bit words.
#pragma once

#include <Random123/philox.h>

#include <array>
#include <cstdint>

namespace traindiff::streams {

using Block = std::array<uint32_t, 4>;

inline Block philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  const auto out = r123::Philox4x32()({{low(counter_low), high(counter_low), low(counter_high), high(counter_high)}},
                                      {{low(key), high(key)}});
  return {out[0], out[1], out[2], out[3]};
}

}  // namespace traindiff::streams
