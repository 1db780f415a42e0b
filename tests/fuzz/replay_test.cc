// The target that is slowest to fuzz, on a few seeded changes to a real recording.
#include <gtest/gtest.h>

#include <random>

#include "targets.h"

namespace traindiff::fuzz {
namespace {

const std::filesystem::path kHere = std::filesystem::path(__FILE__).parent_path();

TEST(Fuzzing, ARecordingWithChangedBytesBehindValidChecksums) {
  const std::filesystem::path folder = kHere / "../recordings/format-1";
  const std::string whole = plain_recordings(folder / "a", folder / "b");
  std::mt19937 random(1);
  for (int trial = 0; trial < 30; ++trial) {
    std::string bytes = whole;
    for (int change = 0; change < 5; ++change) bytes[random() % bytes.size()] = static_cast<char>(random());
    EXPECT_NO_THROW(targets().at("recording")(bytes)) << trial;
  }
}

}  // namespace
}  // namespace traindiff::fuzz
