#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "diagnose/optimizer/schedule.h"

namespace traindiff::optimizer {
namespace {

using testing::HasSubstr;
using Schedule = std::function<double(int)>;

double decay(int step) { return 1e-3 / (1 + 0.01 * step); }

Schedule warm_up(int steps) {
  return [=](int step) { return 1e-3 * std::min(1.0, static_cast<double>(step) / steps); };
}

std::string pattern(const Schedule& a, const Schedule& b, int steps = 100) {
  Schedules schedules;
  for (int step = 0; step < steps; ++step) schedules.add(a(step), b(step));
  Finding finding;
  schedules.explain(finding);
  return finding.summary;
}

TEST(OptimizerSchedule, SaysHowOneWasMadeFromTheOther) {
  EXPECT_THAT(pattern(decay, [](int t) { return 4 * decay(t); }), HasSubstr("b's is 4 times a's"));
  EXPECT_THAT(pattern(decay, [](int t) { return decay(t + 3); }), HasSubstr("a's schedule is the same, 3 steps later"));
  EXPECT_THAT(pattern(decay, [](int t) { return decay(2 * t); }), HasSubstr("b's schedule runs twice as fast"));
  EXPECT_THAT(pattern(decay, [](int) { return decay(0); }), HasSubstr("b's rate never changes"));
  EXPECT_THAT(pattern(decay, [](int t) { return decay(t % 60); }), HasSubstr("b's schedule starts again"));
  EXPECT_THAT(pattern(warm_up(10), [](int) { return 1e-3; }), HasSubstr("b has no warm-up"));
  EXPECT_THAT(pattern(warm_up(10), warm_up(25)), HasSubstr("25 steps in b and 10 steps in a"));
}

TEST(OptimizerSchedule, SeesThePaceInThreeSteps) {
  const auto geometric = [](int t) { return std::pow(0.8, t); };
  const auto cosine = [](int t) { return 1 + std::cos(t / 10.0); };
  EXPECT_THAT(pattern(geometric, [&](int t) { return geometric((2 * t) + 1); }, 3), HasSubstr("twice as fast"));
  EXPECT_THAT(pattern(geometric, [&](int t) { return geometric(8 * t); }, 3), HasSubstr("8 times as fast"));
  EXPECT_THAT(pattern(cosine, [&](int t) { return cosine(2 * t); }, 3), HasSubstr("twice as fast"));
  EXPECT_THAT(pattern(geometric, [](int t) { return std::pow(0.7, t); }, 3), testing::Not(HasSubstr("as fast")));
}

TEST(OptimizerSchedule, ExplainsAPartingLongAfterTheStart) {
  const auto drop = [](int milestone) { return [=](int step) { return step < milestone ? 1e-3 : 1e-4; }; };
  EXPECT_THAT(pattern(drop(50'000), drop(50'007), 100'000), HasSubstr("b's schedule is the same, 7 steps later"));
}

TEST(OptimizerSchedule, RoundingNearZeroIsNoDifference) {
  Schedules schedules;
  schedules.add(1e-3, 1e-3);
  EXPECT_FALSE(schedules.differ(0, 1e-12));
  EXPECT_TRUE(schedules.differ(0, 1e-7));
}

}  // namespace
}  // namespace traindiff::optimizer
