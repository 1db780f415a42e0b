// Turns a row of any type into doubles.
#pragma once

#include <cstdint>

#include "fingerprint/kernel.h"

namespace traindiff {

// Returns the sum of hash word x key: a double can't stand in for the bits of a large integer.
uint64_t widen_row(const Band& band, int row, const uint32_t* keys, double* values);

}  // namespace traindiff
