#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "random/origin.h"
#include "random/philox.h"
#include "random/portable.h"
#include "random/torch_cpu.h"
#include "random/torch_cuda.h"

namespace traindiff::streams {
namespace {

Fingerprint fingerprint_of(const std::vector<double>& values, DType dtype = DType::float32) {
  Fingerprint tensor = take_fingerprint({values.data(), DType::float64, {std::ssize(values)}}, Role::parameter);
  tensor.dtype = dtype;
  return tensor;
}

TEST(Portable, FollowsItsSpecification) {
  constexpr uint64_t kHashOfNoName = 0xEF46DB3751D8E999;
  const std::vector<double> uniform = portable(5, "", {{Law::uniform, -2, 6}, 2000, DType::float64});
  const std::vector<double> normal = portable(5, "", {{Law::normal, 1, 3}, 2000, DType::float64});
  for (size_t i = 0; i < uniform.size(); ++i) {
    const Block block = philox(5, i, kHashOfNoName);
    const auto unit = [&](size_t low) {
      return std::ldexp(static_cast<double>((uint64_t{block[low + 1]} << 32 | block[low]) >> 12) + 0.5, -52);
    };
    EXPECT_EQ(uniform[i], -2 + 8 * unit(0));
    EXPECT_NEAR(normal[i], 1 + 3 * std::sqrt(-2 * std::log(unit(0))) * std::sin(std::numbers::pi * (unit(2) - 0.5)),
                2e-14);
  }
}

TEST(Portable, NeverChangesItsBits) {
  uint64_t sum = 0;
  for (const double value : portable(42, "layers.0.weight", {{Law::normal, 0, 1}, 10000, DType::float64}))
    sum = sum * 31 + std::bit_cast<uint64_t>(value);
  EXPECT_EQ(sum, 331226667921818766U);
}

TEST(Portable, AnyShardIsPartOfTheWhole) {
  const Distribution normal{Law::normal, 0, 1};
  const std::vector<double> whole = portable(1, "w", {normal, 1000});
  std::mt19937 random(0);
  for (int trial = 0; trial < 50; ++trial) {
    const int64_t first = random() % 900;
    const int64_t count = random() % 100;
    EXPECT_THAT(portable(1, "w", {normal, count}, first), testing::ElementsAreArray(whole.data() + first, count));
  }
}

TEST(Origin, IsFoundOnTheCpuForAnySizeTypeAndPosition) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t position = random() % 5000;
    const Draw draw{trial % 2 == 0 ? Distribution{Law::normal, 0, 0.02} : Distribution{Law::uniform, -0.3, 0.3},
                    static_cast<int64_t>(16 + random() % 300), kDrawTypes[1 + trial % 3]};
    TorchCpu stream(trial);
    stream.next({{}, position});
    const auto origin = find_origin(fingerprint_of(stream.next(draw), draw.dtype), {static_cast<uint64_t>(trial)});
    ASSERT_TRUE(origin) << trial;
    EXPECT_EQ(std::tuple(origin->on_gpu, origin->position, origin->distribution.law),
              std::tuple(false, position, draw.distribution.law));
    EXPECT_NEAR(origin->distribution.second / draw.distribution.second, 1, 0.03);
  }
}

TEST(Origin, TellsTheGpuOnlyFromALargeTensor) {
  constexpr int64_t kA100 = int64_t{108} * 2048;
  for (const int64_t count : {1000, 400'000}) {
    TorchCuda stream(7, kA100, 40);
    const auto origin = find_origin(fingerprint_of(stream.next({{Law::normal, 0, 2}, count})), {7});
    ASSERT_TRUE(origin);
    EXPECT_EQ(std::tuple(origin->on_gpu, origin->position, origin->gpu_threads),
              std::tuple(true, 40, count > kA100 ? kA100 : 0));
  }
}

TEST(Origin, IsNotClaimedForOtherValues) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const Draw draw{{seed % 2 == 0 ? Law::normal : Law::uniform}, seed < 2 ? 8 : 64, DType::bfloat16};
    EXPECT_FALSE(find_origin(fingerprint_of(TorchCpu(seed + 100).next(draw), draw.dtype), {seed}));
  }
  EXPECT_FALSE(find_origin(fingerprint_of(std::vector(64, 1.0)), {}));
}

}  // namespace
}  // namespace traindiff::streams
