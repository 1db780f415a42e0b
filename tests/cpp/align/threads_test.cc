#include "align/threads.h"

#include <gmock/gmock.h>

#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>

namespace traindiff {
namespace {

constexpr size_t kManyEvents = 1'000'000;

TEST(Threads, GiveEachResultItsPlace) {
  std::vector<size_t> expected(10'000);
  std::iota(expected.begin(), expected.end(), 1);
  EXPECT_EQ(made_in_parallel(expected.size(), kManyEvents, [](size_t index) { return index + 1; }), expected);
}

TEST(Threads, AreNotStartedForLittleWork) {
  EXPECT_THAT(made_in_parallel(100'000, 1000, [](size_t) { return std::this_thread::get_id(); }),
              testing::Each(std::this_thread::get_id()));
}

TEST(Threads, ThrowWhatALoopWould) {
  const auto fail_late = [](size_t index) {
    if (index == 500) std::this_thread::yield();
    if (index >= 500) throw std::runtime_error(std::to_string(index));
  };
  for (int attempt = 0; attempt < 50; ++attempt) {
    EXPECT_THAT([&] { in_parallel(1000, kManyEvents, fail_late); },
                testing::ThrowsMessage<std::runtime_error>(testing::StrEq("500")));
  }
}

}  // namespace
}  // namespace traindiff
