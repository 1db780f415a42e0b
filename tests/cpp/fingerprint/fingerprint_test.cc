#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>

#include "fingerprint/probes.h"
#include "fingerprint/tensors.h"

namespace traindiff {
namespace {

// Copies a view's elements in row-major order.
std::vector<float> gather(const float* data, const Shape& shape, const Shape& strides) {
  std::vector<float> values(volume(shape));
  const Shape steps = row_major(shape);
  for (int64_t position = 0; position < std::ssize(values); ++position) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) offset += position / steps[axis] % shape[axis] * strides[axis];
    values[position] = data[offset];
  }
  return values;
}

Grid one_sample(const Grid& grid, int64_t sample) {
  const int64_t size = grid.rows * grid.columns;
  return {1, grid.rows, grid.columns, {grid.cells.begin() + sample * size, grid.cells.begin() + (sample + 1) * size}};
}

TEST(Fingerprint, OfAStridedViewIsThatOfItsCopy) {
  const std::vector<float> memory = noise(40'000);
  const float* middle = memory.data() + 20'000;
  const std::pair<Shape, Shape> views[] = {
      {{40, 50}, {1, 40}},                  // transposed
      {{2, 35, 5, 7}, {1225, 1, 245, 35}},  // channels last
      {{2, 3, 70, 20}, {4200, 20, 60, 1}},  // attention heads
      {{36, 21}, {100, 1}},                 // some columns
      {{4, 1100}, {3000, 2}},               // every other column
      {{4, 6, 33}, {0, 0, 1}},              // broadcast rows
      {{4, 6, 33}, {6, 1, 0}},              // broadcast columns
      {{6, 21}, {-21, 1}},                  // reversed rows
      {{6, 21}, {21, -1}},                  // reversed columns
  };
  for (const auto& [shape, strides] : views) {
    for (const Role role : kSummingRoles) {
      EXPECT_EQ(take_fingerprint({middle, DType::float32, shape, strides}, role, 2),
                take(gather(middle, shape, strides), shape, role, 2))
          << testing::PrintToString(strides);
    }
  }
}

TEST(Fingerprint, IgnoresAxesOfOne) {
  const std::vector<float> x = noise(600);
  EXPECT_EQ(take(x, {1, 20, 1, 30}).grid, take(x, {20, 30}).grid);
  EXPECT_EQ(take(x, {20, 5, 6}).hash, take(x, {20, 30}).hash);
  EXPECT_EQ(take(x, {600, 1}).grid, take(x, {600}).grid);
}

TEST(Fingerprint, OfAScalarAndOfNothing) {
  const Fingerprint scalar = take({-2.5f}, {}, Role::activation, 8);
  EXPECT_EQ(scalar.probes, std::vector{-2.5});
  EXPECT_EQ(scalar.statistics, (Statistics{.count = 1, .sum_squares = 6.25, .min = -2.5, .max = -2.5}));
  EXPECT_EQ(products(scalar.grid.cells, scalar.grid.cells).aa, 6.25);

  const Fingerprint empty = take({}, {3, 0, 5}, Role::activation, 3);
  EXPECT_EQ(empty.statistics, Statistics{});
  EXPECT_EQ(empty.hash, 0u);
  EXPECT_TRUE(empty.probes.empty());
}

TEST(Fingerprint, OfComplexNumbersIsThatOfTheirParts) {
  const std::vector<float> x = noise(6 * 7 * 2);
  Fingerprint complex = take_fingerprint({x.data(), DType::complex64, {6, 7}}, Role::activation, 3);
  complex.dtype = DType::float32;
  complex.shape.push_back(2);
  EXPECT_EQ(complex, take(x, {6, 7, 2}, Role::activation, 3));
}

TEST(Fingerprint, OfSparseRowsIsThatOfTheDenseTensor) {
  for (const std::vector<int64_t>& rows : {std::vector<int64_t>{31, 2, 17, 39}, std::vector<int64_t>{}}) {
    for (const int64_t columns : {1, 25}) {
      std::vector<float> values = noise(std::ssize(rows) * columns), dense(40 * columns);
      for (float& value : values) value += 2;  // so that the minimum is an absent zero
      for (size_t row = 0; row < rows.size(); ++row) {
        std::copy_n(&values[row * columns], columns, &dense[rows[row] * columns]);
      }
      const TensorView sparse{.data = values.data(),
                              .shape = {std::ssize(rows), columns},
                              .global_shape = {40, columns},
                              .sparse_rows = rows};
      for (const Role role : kSummingRoles) {
        expect_agree(take(dense, {40, columns}, role, 4), take_fingerprint(sparse, role, 4));
      }
    }
  }
}

TEST(Samples, AreFoundOnEitherAxisOrFlattened) {
  const std::vector<float> x = noise(4 * 6 * 20);
  const std::vector<float> sequence_first = gather(x.data(), {6, 4, 20}, {20, 120, 1});
  for (const Role role : {Role::activation, Role::batch}) {
    const Fingerprint expected = take(x, {4, 6, 20}, role, 4);
    for (const Fingerprint& other : {take(sequence_first, {6, 4, 20}, role, 4), take(x, {24, 20}, role, 4)}) {
      EXPECT_EQ(other.grid, expected.grid);
      EXPECT_EQ(other.samples, expected.samples);
      EXPECT_EQ(other.hash, expected.hash);
    }
  }
  EXPECT_EQ(take(x, {480}, Role::activation, 4).grid, take(x, {4, 120}, Role::activation, 4).grid);
  EXPECT_EQ(take(x, {24, 20}, Role::activation, 7).grid.samples, 1);
  EXPECT_EQ(take(x, {4, 6, 20}, Role::parameter, 4).grid.samples, 1);
}

TEST(Samples, DependOnNeitherPositionNorBatchSize) {
  constexpr int64_t kSize = 19 * 21;
  const std::vector<float> x = noise(300 * kSize);
  const std::tuple<int64_t, int, int> grids[] = {{1, 16, 16}, {2, 8, 16}, {3, 4, 16}, {16, 1, 16},
                                                 {17, 1, 8},  {64, 1, 4}, {300, 1, 4}};
  for (const auto& [samples, rows, columns] : grids) {
    const std::vector<float> last(x.begin() + (samples - 1) * kSize, x.begin() + samples * kSize);
    const Grid grid = take(x, {samples, 19, 21}, Role::activation, samples).grid;
    ASSERT_EQ(std::tuple(grid.samples, grid.rows, grid.columns), std::tuple(samples, rows, columns));
    const Grid alone = take(last, {1, 19, 21}, Role::activation, 1).grid;
    EXPECT_LT(relative_distance(fold(alone, rows, columns), one_sample(grid, samples - 1)), 1e-14);
    EXPECT_EQ(take(x, {samples, 19, 21}, Role::batch, samples).samples.back(),
              take(last, {1, 19, 21}, Role::batch, 1).samples.front());
  }
}

TEST(Samples, OfABatchCannotBeReadBackAndIgnoreIntegerWidth) {
  const std::vector<int64_t> wide = {5, -100, 0, 127, 1, 2};
  const std::vector<int8_t> narrow(wide.begin(), wide.end());
  const Fingerprint batch = take_fingerprint({wide.data(), DType::int64, {2, 3}}, Role::batch, 2);
  EXPECT_EQ(batch.samples, take_fingerprint({narrow.data(), DType::int8, {2, 3}}, Role::batch, 2).samples);
  EXPECT_EQ(batch.samples[0].sum, -95);
  EXPECT_EQ(batch.grid, Grid{});
  EXPECT_TRUE(batch.probes.empty());
}

TEST(Hash, SeesEveryBitAndEverySwap) {
  std::vector<float> x = noise(4 * 4 * 4);
  std::set<uint64_t> seen;
  const auto is_new = [&] { return seen.insert(take(x, {4, 4, 4}, Role::activation, 4).hash).second; };
  is_new();
  for (size_t first = 0; first < x.size(); ++first) {
    for (size_t second = 0; second < first; ++second) {
      std::swap(x[first], x[second]);
      EXPECT_TRUE(is_new());
      std::swap(x[first], x[second]);
    }
  }
  const auto bits = std::bit_cast<uint32_t>(x[9]);
  for (int bit = 0; bit < 32; ++bit) {
    x[9] = std::bit_cast<float>(bits ^ 1u << bit);
    EXPECT_TRUE(is_new());
  }
}

TEST(Hash, TellsFloat64FromItsNegative) {
  const double x[] = {1.5, 2.25}, negative[] = {-1.5, -2.25};
  EXPECT_NE(take_fingerprint({x, DType::float64, {2}}, Role::parameter).hash,
            take_fingerprint({negative, DType::float64, {2}}, Role::parameter).hash);
}

TEST(Probes, AreDistinctAndSpread) {
  for (int64_t elements = 1; elements < 100; ++elements) {
    int64_t previous = -1;
    for (int probe = 0; probe < std::min<int64_t>(elements, kProbeCount); ++probe) {
      EXPECT_GT(probe_position(elements, probe), previous);
      previous = probe_position(elements, probe);
    }
    EXPECT_LT(previous, elements);
  }
  std::set<int64_t> rows, columns;
  for (int probe = 0; probe < kProbeCount; ++probe) {
    rows.insert(probe_position(256 * 256, probe) / 256);
    columns.insert(probe_position(256 * 256, probe) % 256);
  }
  EXPECT_EQ(rows.size(), 16u);
  EXPECT_GE(columns.size(), 14u);
}

TEST(Probes, CanBeTakenAlone) {
  const std::vector<float> x = noise(600);
  EXPECT_EQ(take(x, {20, 30}, Role::probes),
            (Fingerprint{.role = Role::probes, .shape = {20, 30}, .probes = take(x, {20, 30}).probes}));
}

TEST(Fingerprint, RefusesAViewThatContradictsItself) {
  const float x[4] = {};
  const std::vector<int64_t> twice = {1, 1}, outside = {0, 5}, one = {0};
  const TensorView views[] = {
      {.data = nullptr, .shape = {4}},
      {.data = x, .shape = {-4}},
      {.data = x, .shape = {4}, .strides = {1, 1}},
      {.data = x, .shape = {4}, .global_shape = {6}, .offset = {3}},
      {.data = x, .shape = {4}, .global_shape = {6}, .offset = {-1}},
      {.data = x, .shape = {2, 2}, .global_shape = {int64_t{1} << 40, int64_t{1} << 40}},
      {.data = x, .shape = {2, 2}, .global_shape = {5, 2}, .sparse_rows = twice},
      {.data = x, .shape = {2, 2}, .global_shape = {5, 2}, .sparse_rows = outside},
      {.data = x, .shape = {2, 2}, .global_shape = {5, 2}, .sparse_rows = one},
  };
  for (const TensorView& view : views) EXPECT_THROW(take_fingerprint(view, Role::parameter), std::invalid_argument);
}

TEST(Fingerprint, AnyNumberOfThreadsGivesTheSameBits) {
  const std::vector<float> values = noise(6'400'000);
  for (const Shape& shape : {Shape{1600, 4000}, Shape{6'400'000}, Shape{4, 40, 40'000}}) {
    const TensorView view{.data = values.data(), .shape = shape};
    const Fingerprint alone = take_fingerprint(view, Role::activation, shape.size() == 3 ? 4 : 0);
    for (const int threads : {2, 7})
      EXPECT_EQ(take_fingerprint(view, Role::activation, shape.size() == 3 ? 4 : 0, threads), alone);
  }
}

}  // namespace
}  // namespace traindiff
