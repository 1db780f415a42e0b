// The pass over the data, for the best instruction set that this processor has.
#pragma once

#include <cstdint>

#include "fingerprint/fingerprint.h"
#include "fingerprint/sums.h"

namespace traindiff {

// Enough rows to pay for a band's reductions, and few enough that redoing one finds it in the cache.
inline constexpr int kBandRows = 32;

// Up to kBandRows rows of one sample, within one tile of columns. Each row is contiguous.
struct Band {
  const void* data = nullptr;
  DType dtype = DType::float32;
  int64_t row_stride = 0;
  int64_t first_row = 0;
  int rows = 0;
  int64_t first_column = 0;
  int columns = 0;
};

struct SampleSums {
  Role role = Role::parameter;
  int grid_rows = 1;
  Sums sums;
  alignas(64) double cells[kGridSide * kGridSide];  // the first grid_rows x kGridSide are used
};

// A band that starts at a multiple of kGridSide columns is much faster than one that doesn't.
void add_band(const Band& band, SampleSums& sample);

}  // namespace traindiff
