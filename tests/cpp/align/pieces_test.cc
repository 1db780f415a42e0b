// Tensors of several ranks whose places are not known: terms of a sum, or slices.
#include <gtest/gtest.h>

#include <algorithm>

#include "align/gap.h"
#include "align/name_map.h"
#include "align/ranks/tensors.h"
#include "fingerprint/tensors.h"

namespace traindiff::ranks {
namespace {

constexpr int64_t kRows = 4;
constexpr double kRounding = 1e-6;

Fingerprint part_of_activation(const std::vector<float>& values, const Shape& shape, int64_t samples = kRows) {
  return take(values, shape, Role::activation, samples);
}

Gap against(const Fingerprint& whole, const std::vector<Fingerprint>& pieces) {
  Tensors tensors;
  tensors.reserve(pieces.size());
  for (const Fingerprint& piece : pieces) tensors.push_back(&piece);
  const Fingerprint joined = join(tensors, Unequal::loose).value_or(Fingerprint());
  return measure(Operand{{&whole}}, Operand{{&joined}});
}

// Along the last axis.
std::vector<float> slice(const std::vector<float>& x, ptrdiff_t width, ptrdiff_t start, ptrdiff_t end) {
  std::vector<float> part;
  for (auto row = x.begin(); row != x.end(); row += width) part.insert(part.end(), row + start, row + end);
  return part;
}

TEST(Pieces, ThatAreAsLargeAsTheWholeAreItsTerms) {
  const Shape shape{kRows, 6, 20};
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const std::vector<float> first = noise(volume(shape), 2 * seed);
    const std::vector<float> second = noise(volume(shape), (2 * seed) + 1);
    std::vector<float> sum(first.size());
    std::ranges::transform(first, second, sum.begin(), std::plus());
    // Each term has a replica.
    const std::vector terms{part_of_activation(first, shape), part_of_activation(second, shape),
                            part_of_activation(first, shape), part_of_activation(second, shape)};
    const Gap gap = against(part_of_activation(sum, shape), terms);
    EXPECT_EQ(gap.fit, Gap::Fit::grids);
    EXPECT_LT(gap.error, kRounding);
    EXPECT_GT(against(part_of_activation(first, shape), terms).error, 0.3);
  }
}

TEST(Pieces, ThatDifferByRoundingAreCopies) {
  const Shape shape{kRows, 6, 20};
  std::vector<Fingerprint> tensors;
  for (const float factor : {1.0F, 1.00005F}) {
    for (uint32_t seed = 0; seed < 20; ++seed) {
      std::vector<float> values = noise(volume(shape), seed);
      for (float& value : values) value *= factor;
      tensors.push_back(part_of_activation(values, shape));
    }
  }
  Contents contents;
  for (size_t i = 0; i < tensors.size(); ++i) EXPECT_EQ(contents.place_of(tensors[i]), i % 20);
}

TEST(Pieces, ThatTogetherAreAsLargeAreItsSlicesHoweverUneven) {
  const std::vector<float> x = noise(kRows * 6 * 20);
  const Fingerprint whole = part_of_activation(x, {kRows, 6, 20});
  for (int64_t cut = 1; cut < 20; ++cut) {
    std::vector slices{part_of_activation(slice(x, 20, 0, cut), {kRows, 6, cut}),
                       part_of_activation(slice(x, 20, cut, 20), {kRows, 6, 20 - cut})};
    const Gap gap = against(whole, slices);
    EXPECT_EQ(gap.fit, Gap::Fit::norms);
    EXPECT_LT(gap.error, kRounding);
    slices[1] = scaled(slices[1], 2);
    EXPECT_GT(against(whole, slices).error, 0.03);
  }
}

TEST(Pieces, ThatAreNeitherAreNotCompared) {
  const std::vector<float> x = noise(kRows * 6 * 20);
  const std::vector slices{part_of_activation(slice(x, 20, 0, 5), {kRows, 6, 5}),
                           part_of_activation(slice(x, 20, 5, 10), {kRows, 6, 5})};
  EXPECT_EQ(against(part_of_activation(x, {kRows, 6, 20}), slices).fit, Gap::Fit::unrelated);
}

TEST(Pieces, LackingAShardAreNotCompared) {
  const std::vector<float> x = noise(60);
  const Fingerprint shard = take_fingerprint({x.data(), DType::float32, {3, 10}, {}, {6, 10}, {0, 0}}, Role::parameter);
  EXPECT_EQ(against(take(x, {6, 10}), {shard, shard}).fit, Gap::Fit::unrelated);
}

TEST(SequenceFirst, WithAsManyTokensAsSamplesFallsBackToNorms) {
  const std::vector<float> x = noise(kRows * kRows * 20);
  const Fingerprint whole = part_of_activation(x, {kRows, kRows, 20});
  const Fingerprint first = part_of_activation(slice(x, 80, 0, 40), {kRows, 2, 20}, 2);
  const Fingerprint second = part_of_activation(slice(x, 80, 40, 80), {kRows, 2, 20}, 2);
  const Gap gap = measure(Operand{{&whole}}, Operand{{&first, &second}}, {0, 1, 2, 3});
  EXPECT_EQ(gap.fit, Gap::Fit::norms);
  EXPECT_LT(gap.error, kRounding);
}

TEST(Map, NamesTheAxisOfPlainSlices) {
  const NameMap map = NameMap::parse("layers.*.fc.weight = blocks.*.up.weight@1\nhead@0 = out", "map");
  EXPECT_EQ(map.translate("layers.3.fc.weight"), "blocks.3.up.weight");
  EXPECT_EQ(map.sliced_axis("blocks.3.up.weight", /*in_b=*/true), 1);
  EXPECT_EQ(map.sliced_axis("layers.3.fc.weight", /*in_b=*/false), std::nullopt);
  EXPECT_EQ(map.sliced_axis("head.bias", /*in_b=*/false), 0);
}

}  // namespace
}  // namespace traindiff::ranks
