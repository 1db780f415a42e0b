#include <algorithm>
#include <stdexcept>

#include "fingerprint/tensors.h"

namespace traindiff {
namespace {

// Cuts every axis at the given places, and fingerprints each box where it lies in the whole.
std::vector<Fingerprint> shards(const std::vector<float>& x, const Shape& shape, const std::vector<Shape>& cuts,
                                Role role, int64_t batch_size) {
  std::vector<Shard> boxes(1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Shape ends = cuts[axis];
    ends.push_back(shape[axis]);
    std::vector<Shard> finer;
    for (const Shard& box : boxes) {
      for (int64_t start = 0; const int64_t end : ends) {
        finer.push_back(box);
        finer.back().offset.push_back(start);
        finer.back().shape.push_back(end - start);
        start = end;
      }
    }
    boxes = finer;
  }
  const Shape strides = row_major(shape);
  std::vector<Fingerprint> parts;
  for (const Shard& box : boxes) {
    const float* data = x.data() + std::inner_product(strides.begin(), strides.end(), box.offset.begin(), int64_t{0});
    parts.push_back(take_fingerprint({data, DType::float32, box.shape, strides, shape, box.offset}, role, batch_size));
  }
  return parts;
}

TEST(Shards, StayAShardUntilTheLastBoxIsIn) {
  const Shape shape{6, 10};
  const std::vector<float> x = noise(volume(shape));
  const std::vector<Fingerprint> boxes = shards(x, shape, {{2}, {7}}, Role::parameter, 0);
  Fingerprint part = boxes[3];
  add_box(part, boxes[0]);
  EXPECT_EQ(part.shard, (Shard{{2, 7}, {4, 3}, 14}));
  add_box(part, boxes[1]);
  add_box(part, boxes[2]);
  expect_agree(take(x, shape), part);
  EXPECT_THROW(add_box(part, boxes[0]), std::invalid_argument);
}

TEST(Shards, AddUpToTheWholeHoweverItIsCut) {
  const std::pair<Shape, std::vector<Shape>> cases[] = {
      {{3001}, {{1, 7, 1500}}},
      {{4, 2100}, {{1}, {5, 1030, 1030}}},  // one of them empty
      {{44, 50}, {{3, 5, 40}, {17}}},       // flattened samples, cut inside and across them
      {{9, 4, 6, 21}, {{2}, {3}, {1}, {20}}},
  };
  for (const auto& [shape, cuts] : cases) {
    std::vector<float> x = noise(volume(shape));
    for (float& value : x) value += 2;  // so that an empty shard's minimum of 0 would show
    x.front() = NAN;
    for (const Role role : kSummingRoles) {
      expect_agree(take(x, shape, role, 4), join_shards(shards(x, shape, cuts, role, 4)));
    }
  }
}

TEST(Shards, MustCoverOneTensor) {
  const std::vector<float> x = noise(60);
  std::vector<Fingerprint> parts = shards(x, {6, 10}, {{2}, {}}, Role::parameter, 0);
  EXPECT_THROW(join_shards(std::span(parts).first(1)), std::invalid_argument);
  EXPECT_THROW(join_shards({}), std::invalid_argument);
  parts[1] = shards(x, {6, 10}, {{2}, {}}, Role::activation, 0)[1];
  EXPECT_THROW(join_shards(parts), std::invalid_argument);
}

TEST(Terms, AddAsTheirTensorsDo) {
  const Shape shape = {2, 40, 50};
  const std::vector<float> a = noise(4000, 1), b = noise(4000, 2);
  std::vector<float> both(4000);
  std::ranges::transform(a, b, both.begin(), std::plus());
  const Fingerprint expected = take(both, shape, Role::activation, 2);

  Fingerprint sum = take(a, shape, Role::activation, 2);
  add_term(sum, take(b, shape, Role::activation, 2));
  EXPECT_EQ(sum.terms, 2u);
  EXPECT_LT(relative_distance(expected.grid, sum.grid), 4 * kUnit);
  EXPECT_NEAR(sum.probes[5], expected.probes[5], 2 * kUnit);
  EXPECT_NEAR(sum.statistics.sum_squares / expected.statistics.sum_squares, 1, 0.25);
  EXPECT_EQ(sum.statistics.count, 4000u);

  EXPECT_THROW(add_term(sum, take(b, shape, Role::activation, 1)), std::invalid_argument);
  EXPECT_THROW(add_term(sum, take(b, {2, 50, 40}, Role::activation, 2)), std::invalid_argument);
}

TEST(Grid, OfTheTransposeIsTransposed) {
  const std::vector<float> x = noise(70 * 70);
  for (const int64_t columns : {70, 45}) {
    const Fingerprint matrix = take(x, {70, columns});
    const Fingerprint transpose =
        take_fingerprint({x.data(), DType::float32, {columns, 70}, {1, columns}}, Role::parameter);
    EXPECT_LT(relative_distance(transposed(matrix.grid), transpose.grid), 4 * kUnit);
    EXPECT_NE(matrix.hash, transpose.hash);
  }
}

TEST(Grid, FoldsByIndexModuloTheSize) {
  const Grid grid{1, 2, 4, {1, 2, 3, 4, 10, 20, 30, 40}};
  EXPECT_EQ(fold(grid, 1, 2), (Grid{1, 1, 2, {44, 66}}));
  EXPECT_THROW(fold(grid, 4, 4), std::invalid_argument);
}

TEST(Grid, Products) {
  const double a[] = {1, 0, 0, 2}, b[] = {3, 0, 1, -2};
  const Products sums = products(a, b);
  EXPECT_EQ(std::tuple(sums.aa, sums.bb, sums.ab, sums.dd, sums.cells), std::tuple(5, 14, -1, 21, 3));
}

// The grid is linear, so the estimate of |a - b| is the norm of the grid of a - b.
TEST(Grid, EstimatesTheSizeOfADifference) {
  constexpr int64_t kRows = 64, kColumns = 96;
  struct Case {
    const char* name;
    double low, high;
    std::function<float(const std::vector<float>&, int64_t)> difference;
  };
  const Case cases[] = {
      {"noise", 0.8, 1.2, [](auto& x, int64_t at) { return x[at]; }},
      {"shift by a row", 0.8, 1.2, [](auto& x, int64_t at) { return x[at] - x[(at + kColumns) % x.size()]; }},
      {"constant", 0.4, 2.2, [](auto&, int64_t) { return 1.0f; }},
      {"the same in every row", 0.4, 2.2, [](auto& x, int64_t at) { return x[at % kColumns]; }},
      {"rank one", 0.4, 2.2, [](auto& x, int64_t at) { return x[at % kColumns] * x[kColumns + at / kColumns]; }},
      {"one element", 0.999, 1.001, [](auto& x, int64_t at) { return at == 777 ? x[0] : 0.0f; }},
  };
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const std::vector<float> x = noise(kRows * kColumns, seed);
    for (const Case& test : cases) {
      std::vector<float> difference(x.size());
      for (size_t at = 0; at < x.size(); ++at) difference[at] = test.difference(x, at);
      for (const Role role : {Role::parameter, Role::activation}) {
        const Fingerprint taken = take(difference, {kRows, kColumns}, role);
        const double ratio = std::sqrt(products(taken.grid.cells, taken.grid.cells).aa / taken.statistics.sum_squares);
        EXPECT_TRUE(test.low < ratio && ratio < test.high) << test.name << ", seed " << seed << ": " << ratio;
      }
    }
  }
}

}  // namespace
}  // namespace traindiff
