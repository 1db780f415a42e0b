// Seeded tensors, and what it means for two fingerprints to agree.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "fingerprint/algebra.h"
#include "fingerprint/fingerprint.h"

namespace traindiff {

inline constexpr double kUnit = 0x1p-24;
inline constexpr Role kSummingRoles[] = {Role::parameter, Role::activation, Role::batch};

inline int64_t volume(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

inline Shape row_major(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

// Uniform in [-1, 1), and the same with every standard library, which the distributions of <random> are not.
inline std::vector<float> noise(int64_t count, uint32_t seed = 1) {
  std::mt19937 generator(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(generator() * 0x1p-31 - 1);
  return values;
}

inline Fingerprint take(const std::vector<float>& values, const Shape& shape, Role role = Role::parameter,
                        int64_t batch_size = 0) {
  return take_fingerprint({.data = values.data(), .shape = shape}, role, batch_size);
}

// |b - a| / |a|
inline double relative_distance(const Grid& a, const Grid& b) {
  const Products sums = products(a.cells, b.cells);
  return sums.dd == 0 ? 0 : std::sqrt(sums.dd / sums.aa);
}

// Equal, but for the rounding of sums.
inline void expect_agree(const Fingerprint& expected, Fingerprint actual) {
  EXPECT_EQ(actual.hash, expected.hash);
  ASSERT_EQ(actual.grid.cells.size(), expected.grid.cells.size());
  EXPECT_LE(relative_distance(expected.grid, actual.grid), 4 * kUnit);
  actual.grid.cells = expected.grid.cells;

  const double sum_squares = expected.statistics.sum_squares;
  EXPECT_NEAR(actual.statistics.sum_squares, sum_squares, 4 * kUnit * sum_squares);
  actual.statistics.sum_squares = sum_squares;
  EXPECT_EQ(actual.statistics, expected.statistics);

  ASSERT_EQ(actual.samples.size(), expected.samples.size());
  for (size_t index = 0; index < expected.samples.size(); ++index) {
    const SampleSummary& sample = expected.samples[index];
    EXPECT_EQ(actual.samples[index].hash, sample.hash);
    EXPECT_NEAR(actual.samples[index].sum_squares, sample.sum_squares, 4 * kUnit * sample.sum_squares);
    EXPECT_NEAR(actual.samples[index].sum, sample.sum,
                4 * kUnit * std::sqrt(sample.sum_squares * expected.statistics.count));
  }
  actual.samples = expected.samples;

  ASSERT_EQ(actual.probes.size(), expected.probes.size());
  for (size_t index = 0; index < expected.probes.size(); ++index) {
    const bool both_nan = std::isnan(expected.probes[index]) && std::isnan(actual.probes[index]);
    EXPECT_TRUE(both_nan || actual.probes[index] == expected.probes[index]) << "probe " << index;
  }
  EXPECT_EQ(actual.grid, expected.grid);
  EXPECT_EQ(actual.shape, expected.shape);
  EXPECT_EQ(actual.shard, expected.shard);
}

}  // namespace traindiff
