// What a pass over part of one sample yields, and how such parts make a fingerprint.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "fingerprint/fingerprint.h"
#include "fingerprint/layout.h"

namespace traindiff {

struct Sums {
  uint64_t hash = 0;
  uint64_t zeros = 0;
  uint64_t nans = 0;
  uint64_t infs = 0;
  double sum_squares = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
};

// Every part has its size, and nothing is summed yet.
Fingerprint begin_fingerprint(const TensorView& tensor, Role role, const Layout& layout);

// `cells` has the layout's grid_rows x grid_columns.
void add_to_sample(Fingerprint& fingerprint, int64_t sample, const Sums& sums, std::span<const double> cells);

// After the last add_to_sample.
void end_fingerprint(Fingerprint& fingerprint, const Layout& layout);

}  // namespace traindiff
