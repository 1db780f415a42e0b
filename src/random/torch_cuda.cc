#include "random/torch_cuda.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "random/philox.h"

namespace traindiff::streams {
namespace {

constexpr int64_t kThreadsInBlock = 256;

constexpr auto kGpus = std::to_array<Gpu>({
    {"T4", 40, 1024},
    {"V100", 80, 2048},
    {"A10", 72, 1536},
    {"A40", 84, 1536},
    {"A100", 108, 2048},
    {"A800", 108, 2048},
    {"L4", 58, 1536},
    {"L40S", 142, 1536},
    {"H20", 78, 2048},
    {"H100-PCIe", 114, 2048},
    {"H100-SXM", 132, 2048},
    {"H200", 132, 2048},
    {"RTX3090", 82, 1536},
    {"RTX4090", 128, 1536},
});

int64_t values_in_block(const Draw& draw) { return draw.dtype == DType::float64 ? 2 : 4; }

// cuRAND's conversions give (0, 1], times `width`.
float open_float(uint32_t word, float width = 1) {
  return std::fma(static_cast<float>(word), 0x1p-32F * width, 0x1p-33F * width);
}

double open_double(uint32_t low, uint32_t high) {
  return std::fma(static_cast<double>(low ^ (uint64_t{high} << 21)), 0x1p-53, 0x1p-54);
}

// Of each pair, the sine comes first.
float normal_float(const Block& block, size_t place) {
  const float radius = std::sqrt(-2 * std::log(open_float(block[place & 2])));
  const float angle = open_float(block[place | 1], 2 * std::numbers::pi_v<float>);
  return radius * (place % 2 == 0 ? std::sin(angle) : std::cos(angle));
}

double normal_double(const Block& block, size_t place) {
  const double radius = std::sqrt(-2 * std::log(open_double(block[0], block[1])));
  const long double angle = 2 * std::numbers::pi_v<long double> * open_double(block[2], block[3]);
  return radius * static_cast<double>(place == 0 ? std::sin(angle) : std::cos(angle));
}

double transformed(const Draw& draw, const Block& block, size_t place) {
  const auto [law, first, second] = draw.distribution;
  const bool wide = draw.dtype == DType::float64;
  if (law == Law::normal) {
    if (wide) return std::fma(normal_double(block, place), second, first);
    return rounded(std::fma(normal_float(block, place), static_cast<float>(second), static_cast<float>(first)),
                   draw.dtype);
  }
  const double from = rounded(first, draw.dtype);
  const double to = rounded(second, draw.dtype);
  const double range = rounded(to - from, draw.dtype);
  const double value =
      wide ? std::fma(open_double(block[2 * place], block[2 * place + 1]), range, from)
           : rounded(std::fma(open_float(block[place]), static_cast<float>(range), static_cast<float>(from)),
                     draw.dtype);
  return value == to ? from : value;
}

}  // namespace

std::span<const Gpu> known_gpus() { return kGpus; }

int64_t TorchCuda::threads_for(const Draw& draw) const {
  return std::min((draw.count + kThreadsInBlock - 1) / kThreadsInBlock, gpu_threads_ / kThreadsInBlock) *
         kThreadsInBlock;
}

double TorchCuda::peek(const Draw& draw, int64_t element) const {
  const int64_t threads = threads_for(draw);
  const int64_t turn = element / threads;
  const Block block = philox(seed_, offset_ / 4 + turn / values_in_block(draw), element % threads);
  return transformed(draw, block, turn % values_in_block(draw));
}

void TorchCuda::skip(const Draw& draw) {
  if (draw.count > 0) offset_ += 4 * ((draw.count - 1) / (threads_for(draw) * values_in_block(draw)) + 1);
}

std::vector<double> TorchCuda::next(const Draw& draw) {
  std::vector<double> values(draw.count);
  for (int64_t element = 0; element < draw.count; ++element) values[element] = peek(draw, element);
  skip(draw);
  return values;
}

// The offsets can part only after a draw that has parted already.
std::optional<Parting> first_parting(std::span<const Draw> draws, int64_t threads_a, int64_t threads_b) {
  const int64_t fewer = std::min(threads_a, threads_b);
  const auto large = std::ranges::find_if(draws, [&](const Draw& draw) { return draw.count > fewer; });
  if (threads_a == threads_b || large == draws.end()) return std::nullopt;
  return Parting{static_cast<size_t>(large - draws.begin()), fewer};
}

}  // namespace traindiff::streams
