#include "align/gap.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

namespace traindiff {
namespace {

constexpr int64_t kSamples = 8;
constexpr int64_t kRows = 12;
constexpr int64_t kColumns = 48;
constexpr int64_t kPerSample = kRows * kColumns;

std::vector<float> normal_values(unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(kSamples * kPerSample);
  for (float& value : values) value = normal(generator);
  return values;
}

Fingerprint activation(const float* values, int64_t samples = kSamples) {
  return take_fingerprint({.data = values, .shape = {samples, kRows, kColumns}}, Role::activation, samples);
}

Gap gap_of(const std::vector<float>& a, const std::vector<float>& b) {
  const Fingerprint x = activation(a.data());
  const Fingerprint y = activation(b.data());
  return measure(Operand{{&x}}, Operand{{&y}});
}

TEST(Gap, SplitsAnErrorIntoAFactorAndTheRest) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const std::vector<float> a = normal_values(seed);
    std::vector<float> b = normal_values(seed + 100);
    for (size_t i = 0; i < b.size(); ++i) b[i] = (1.02F * a[i]) + (0.001F * b[i]);
    const Gap gap = gap_of(a, b);
    EXPECT_NEAR(gap.scale, 0.02, 3e-4);
    EXPECT_NEAR(gap.rest, 0.001, 2e-4);
    EXPECT_NEAR(gap.error, 0.02, 3e-3);
    EXPECT_GT(gap.freedom, 150);
  }
}

TEST(Gap, TheMedianIgnoresOneFlippedValue) {
  const std::vector<float> a = normal_values(1);
  std::vector<float> b = a;
  b[77] += 5;
  const Gap gap = gap_of(a, b);
  EXPECT_NEAR(gap.distance, 5, 1e-4);
  EXPECT_EQ(gap.median_error, 0);
}

TEST(Gap, JoinsMicroBatchesThatComeInAnotherOrder) {
  const std::vector<float> values = normal_values(2);
  const Fingerprint whole = activation(values.data());
  const Fingerprint first = activation(values.data(), 3);
  const Fingerprint rest = activation(values.data() + (3 * kPerSample), 5);
  const Operand swapped{{&rest, &first}};
  EXPECT_LT(measure(Operand{{&whole}}, swapped, {5, 6, 7, 0, 1, 2, 3, 4}).error, 1e-6);
  EXPECT_GT(measure(Operand{{&whole}}, swapped, {0, 1, 2, 3, 4, 5, 6, 7}).error, 1);
}

TEST(Gap, TakesOutALossScale) {
  const std::vector<float> a = normal_values(3);
  std::vector<float> b = a;
  for (float& value : b) value *= 1024;
  const Fingerprint x = activation(a.data());
  const Fingerprint y = activation(b.data());
  const Gap gap = measure(Operand{{&x}}, Operand{{&y}, 1.0 / 1024});
  EXPECT_EQ(gap.error, 0);
  EXPECT_FALSE(gap.same_bits);
}

TEST(Gap, SeesANaNThatTheSumsLeaveOut) {
  std::vector<float> a = normal_values(4);
  a[9] = 0;
  std::vector<float> b = a;
  b[9] = NAN;
  EXPECT_TRUE(gap_of(a, b).nonfinite_differs);
  EXPECT_TRUE(gap_of(b, b).same_bits);
}

TEST(Gap, KnowsNothingOfOtherSizes) {
  const std::vector<float> values = normal_values(5);
  const Fingerprint x = activation(values.data());
  const Fingerprint y = activation(values.data(), 4);
  EXPECT_EQ(measure(Operand{{&x}}, Operand{{&y}}).fit, Gap::Fit::shape);
}

}  // namespace
}  // namespace traindiff
