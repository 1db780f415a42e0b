// Recordings stay comparable only while these numbers hold. They follow from the formulas in docs/fingerprint.md, in
// exact arithmetic: if a change fails here, the change is wrong.
#include "fingerprint/probes.h"
#include "fingerprint/tensors.h"

namespace traindiff {
namespace {

// Small integers, whose sums are exact in any order.
template <typename T>
std::vector<T> pattern() {
  std::vector<T> values(1400);
  for (int n = 0; n < 1400; ++n) values[n] = static_cast<T>(n * n % 23 - 11);
  return values;
}

double weighted_sum(const Grid& grid) {
  double sum = 0, weight = 0;
  for (const double cell : grid.cells) sum += ++weight * cell;
  return sum;
}

TEST(Definition, Parameter) {
  const Fingerprint taken = take(pattern<float>(), {40, 35});
  EXPECT_EQ(taken.hash, 0xe7368e3d1d500000u);
  EXPECT_EQ(weighted_sum(taken.grid), -19066);
  EXPECT_EQ(take_fingerprint({pattern<double>().data(), DType::float64, {40, 35}}, Role::parameter).hash,
            0x8743887023aa0000u);
}

TEST(Definition, Activation) {
  const Fingerprint taken = take(pattern<float>(), {2, 20, 35}, Role::activation, 2);
  EXPECT_EQ(taken.hash, 0x236726bed0d00000u);
  EXPECT_EQ(weighted_sum(taken.grid), -2346);
}

TEST(Definition, Batch) {
  const Fingerprint taken = take_fingerprint({pattern<int32_t>().data(), DType::int32, {2, 700}}, Role::batch, 2);
  EXPECT_EQ(taken.hash, 0xb0ba59082afcd85cu);
  EXPECT_EQ(taken.samples[1].hash, 0xf754e90792c6792au);
}

TEST(Definition, ColumnsBeyond32Bits) {
  const Fingerprint taken = take_fingerprint({.data = pattern<float>().data(),
                                              .shape = {1400},
                                              .global_shape = {int64_t{1} << 33},
                                              .offset = {(int64_t{1} << 32) - 700}},
                                             Role::parameter);
  EXPECT_EQ(taken.hash, 0x32c9479407900000u);
  EXPECT_EQ(weighted_sum(taken.grid), 132);
}

TEST(Definition, ProbePositions) {
  Shape positions;
  for (int probe = 0; probe < kProbeCount; ++probe) positions.push_back(probe_position(1400, probe));
  EXPECT_EQ(positions, (Shape{79, 166, 214, 326, 416, 494, 591, 691, 728, 819, 942, 1030, 1078, 1219, 1310, 1372}));
}

}  // namespace
}  // namespace traindiff
