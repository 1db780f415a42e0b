#include "align/ranks/stages.h"

#include <gtest/gtest.h>

namespace traindiff::ranks {
namespace {

// In bfloat16, outputs of millions of values often have the same extremes.
Fingerprint with_usual_extremes(uint64_t content) {
  return {.role = Role::activation,
          .dtype = DType::bfloat16,
          .shape = {1000},
          .hash = content,
          .statistics = {.count = 1000, .sum_squares = 1000.0 + static_cast<double>(content), .min = -5.5, .max = 5.5}};
}

RankStep stage_that(int64_t rank, uint64_t takes, uint64_t gives) {
  return {rank,
          {.detailed = true,
           .events = {{.kind = Kind::call, .call = 1, .attributes = {{"@gradients", true}}},
                      {.kind = Kind::input, .call = 1, .tensor = with_usual_extremes(takes)},
                      {.kind = Kind::output, .call = 1, .tensor = with_usual_extremes(gives)},
                      {.kind = Kind::finish, .call = 1}}}};
}

TEST(Stages, FollowTheOutputWithTheirBitsAmongThoseWithTheSameExtremes) {
  std::vector<RankStep> steps{stage_that(0, 1, 10), stage_that(1, 2, 20), stage_that(2, 20, 30), stage_that(3, 10, 40)};
  for (const size_t first : {0, 1}) steps[first].step.events[1].tensor = Fingerprint{.dtype = DType::int64};
  Ranks ranks(4, {}, std::move(steps));
  Stages().link(ranks);
  EXPECT_EQ(ranks.stages, 2);
  EXPECT_EQ(ranks.passes[2].upstream, &ranks.passes[1]);
  EXPECT_EQ(ranks.passes[3].upstream, &ranks.passes[0]);
}

TEST(Stages, MayReturnTheExtremesThatTheyWereGiven) {
  std::vector<RankStep> steps{stage_that(0, 1, 10), stage_that(1, 20, 30), stage_that(2, 10, 20)};
  steps.front().step.events[1].tensor = Fingerprint{.dtype = DType::int64};
  Ranks ranks(3, {}, std::move(steps));
  Stages().link(ranks);
  EXPECT_EQ(ranks.passes[2].stage, 1);
  EXPECT_EQ(ranks.passes[1].stage, 2);
}

}  // namespace
}  // namespace traindiff::ranks
