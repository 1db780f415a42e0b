// A stream whose every value depends only on a seed, a parameter's name and the value's place in the whole tensor.
// docs/random.md specifies it. Its bits must never change.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "random/draw.h"

namespace traindiff::streams {

// The draw's values, as elements `first` and on of the flattened tensor.
std::vector<double> portable(uint64_t seed, std::string_view parameter, const Draw& draw, int64_t first = 0);

}  // namespace traindiff::streams
