// Every input in found/TARGET once broke that target. The sanitizers are what notice most of them.
#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <sstream>

#include "targets.h"

namespace traindiff::fuzz {
namespace {

const std::filesystem::path kHere = std::filesystem::path(__FILE__).parent_path();

TEST(Fuzzing, WhatItFoundStaysMended) {
  int count = 0;
  for (const std::filesystem::path& path : std::filesystem::recursive_directory_iterator(kHere / "found")) {
    if (is_directory(path)) continue;
    const std::string bytes = (std::stringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
    EXPECT_NO_THROW(targets().at(path.parent_path().filename())(bytes)) << path;
    ++count;
  }
  EXPECT_GT(count, 0);
}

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
