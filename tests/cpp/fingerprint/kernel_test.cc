// Every instruction set that this processor has, against the definition written as a plain loop.
#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "fingerprint/elements.h"
#include "fingerprint/keys.h"
#include "fingerprint/probes.h"
#include "fingerprint/tensors.h"

namespace traindiff {
namespace {

template <typename T>
Fingerprint plain_loop(const std::vector<T>& data, int64_t rows, int64_t columns, Role role) {
  Fingerprint result{.role = role, .shape = {rows, columns}};
  Statistics& statistics = result.statistics;
  statistics = {.count = data.size(), .min = INFINITY, .max = -INFINITY};
  Grid grid{1, rows == 1 ? 1 : 16, 16, std::vector<double>(rows == 1 ? 16 : 256)};
  SampleSummary sample;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const auto element = widen(data[i * columns + j]);
      const auto x = static_cast<double>(element);
      sample.hash += hash_word(element) * row_key(i) * column_key(j);
      statistics.zeros += x == 0;
      statistics.nans += std::isnan(x);
      statistics.infs += std::isinf(x);
      if (!std::isfinite(x)) continue;
      statistics.min = std::min(statistics.min, x);
      statistics.max = std::max(statistics.max, x);
      sample.sum += x;
      sample.sum_squares += x * x;
      grid.cells[i % 16 * 16 + j % 16] += (row_signs(role, i) >> j % 16 & 1 ? -x : x) * column_sign(role, j);
    }
  }
  if (statistics.min > statistics.max) statistics.min = statistics.max = 0;
  statistics.sum_squares = sample.sum_squares;
  result.hash = sample.hash * sample_key(0);
  if (role == Role::batch) {
    result.samples = {sample};
    return result;
  }
  result.grid = grid;
  for (int probe = 0; probe < std::min<int64_t>(kProbeCount, rows * columns); ++probe) {
    result.probes.push_back(static_cast<double>(widen(data[probe_position(rows * columns, probe)])));
  }
  return result;
}

class Kernel : public testing::Test {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  template <typename T>
  static void check(const std::vector<T>& data, DType dtype, int64_t rows, int64_t columns) {
    for (const Role role : kSummingRoles) {
      const Fingerprint expected = plain_loop(data, rows, columns, role);
      std::optional<Grid> first_grid;
      hwy::SetSupportedTargetsForTest(0);
      for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << ", " << dtype_name(dtype) << ", " << rows << " x "
                                        << columns << ", role " << static_cast<int>(role));
        hwy::SetSupportedTargetsForTest(target);
        const Fingerprint actual = take_fingerprint({data.data(), dtype, {rows, columns}}, role);
        expect_agree(expected, actual);
        if (!first_grid) first_grid = actual.grid;
        EXPECT_EQ(actual.grid, *first_grid) << "instruction sets must give the same bits";
      }
    }
  }
};

TEST_F(Kernel, HandlesEveryEdgeOfGroupsBandsAndTiles) {
  for (const int64_t rows : {1, 2, 17, 33}) {
    for (const int64_t columns : {2, 15, 16, 17, 1024, 1025, 2071}) {
      check(noise(rows * columns), DType::float32, rows, columns);
    }
  }
}

TEST_F(Kernel, GeneratesKeysBeyondItsTable) { check(noise(2 * 68'000), DType::float32, 2, 68'000); }

TEST_F(Kernel, PaddingIsNoValue) {
  for (const float value : {3.0f, -3.0f, 0.0f, -0.0f}) check(std::vector<float>(3 * 21, value), DType::float32, 3, 21);
}

TEST_F(Kernel, ReadsEveryRealDType) {
  constexpr int64_t kRows = 70, kColumns = 37;
  std::mt19937_64 generator(2);
  for (uint64_t number = 1; const auto dtype = dtype_from_number(number); ++number) {
    if (real_dtype(*dtype) != *dtype) continue;
    with_element_type(*dtype, [&]<typename T>(T) {
      // The first band has ordinary values only, and the others any bits whose square a double can hold.
      std::vector<T> data;
      while (std::ssize(data) < kRows * kColumns) {
        const uint64_t bits = data.size() % 11 == 0 ? 0 : generator();
        T element;
        std::memcpy(&element, &bits, sizeof element);
        const double size = std::abs(static_cast<double>(widen(element)));
        const bool in_first_band = is_floating(*dtype) && std::ssize(data) < 32 * kColumns;
        if (in_first_band ? size < 100 : !std::isfinite(size) || size < 1e100) data.push_back(element);
      }
      check(data, *dtype, kRows, kColumns);
    });
  }
}

TEST_F(Kernel, CountsNonFiniteValuesAndLeavesThemOut) {
  for (const float value : {NAN, -NAN, INFINITY, -INFINITY}) {
    std::vector<float> data = noise(40 * 50);
    data[7] = data.back() = value;
    check(data, DType::float32, 40, 50);
    check(std::vector<float>(6, value), DType::float32, 2, 3);
  }
  check(std::vector<Float16>{{0x3C00}, {0x7C00}, {0xFE01}, {0x0001}}, DType::float16, 2, 2);
}

TEST_F(Kernel, SumsHugeAndTinyValues) {
  for (const float scale : {std::numeric_limits<float>::max(), 1e19f, 1e-11f, 1e-25f, 1e-42f}) {
    std::vector<float> data = noise(20 * 300);
    for (float& value : data) value *= scale;
    check(data, DType::float32, 20, 300);
  }
}

}  // namespace
}  // namespace traindiff
