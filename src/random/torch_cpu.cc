#include "random/torch_cpu.h"

#include <array>
#include <cmath>
#include <initializer_list>
#include <numbers>
#include <type_traits>
#include <utility>

namespace traindiff::streams {
namespace {

float horner(float x, std::initializer_list<float> coefficients) {
  float sum = 0;
  for (const float coefficient : coefficients) sum = std::fma(sum, x, coefficient);
  return sum;
}

// With AVX2, PyTorch takes float32 logarithms and sines from Cephes' polynomials, with fused multiply-adds.
float group_log(float x) {
  int exponent = 0;
  const float fraction = std::frexp(x, &exponent);
  const bool is_small = fraction < 0.70710678F;
  const float t = is_small ? fraction - 1 + fraction : fraction - 1;
  const auto twos = static_cast<float>(exponent - is_small);
  const float square = t * t;
  const float cubic =
      t * horner(t, {7.0376836292e-2F, -1.1514610310e-1F, 1.1676998740e-1F, -1.2420140846e-1F, 1.4249322787e-1F,
                     -1.6668057665e-1F, 2.0000714765e-1F, -2.4999993993e-1F, 3.3333331174e-1F});
  // log 2 is split into 0.693359375 and a small rest.
  return std::fma(twos, 0.693359375F, t + (std::fma(cubic, square, twos * -2.12194440e-4F) - square / 2));
}

std::pair<float, float> group_cosine_and_sine(float angle) {
  const int quarter = (static_cast<int>(angle * 1.27323954473516F) + 1) / 2;
  float t = angle;
  for (const float part_of_an_eighth : {0.78515625F, 2.4187564849853515625e-4F, 3.77489497744594108e-8F})
    t = std::fma(static_cast<float>(2 * quarter), -part_of_an_eighth, t);
  const float square = t * t;
  const float even = horner(square, {2.443315711809948e-5F, -1.388731625493765e-3F, 4.166664568298827e-2F});
  const float odd = horner(square, {-1.9515295891e-4F, 8.3321608736e-3F, -1.6666654611e-1F});
  std::pair point(std::fma(even * square, square, -square / 2) + 1, std::fma(odd * square, t, t));
  for (int turn = 0; turn < quarter; ++turn) point = {-point.second, point.first};
  return point;
}

double group_log(double x) { return std::log(x); }
std::pair<double, double> group_cosine_and_sine(double angle) { return {std::cos(angle), std::sin(angle)}; }

}  // namespace

template <typename Real>
Real TorchCpu::unit() {
  const uint64_t word = engine_();
  if constexpr (std::is_same_v<Real, float>) {
    return unit_float(word);
  } else {
    return static_cast<double>((word << 32 | engine_()) & ((uint64_t{1} << 53) - 1)) * 0x1p-53;
  }
}

template <typename Real>
void TorchCpu::fill_uniform(const Draw& draw, std::span<double> out) {
  const auto from = static_cast<Real>(draw.distribution.first);
  const auto to = static_cast<Real>(draw.distribution.second);
  for (double& value : out) {
    value = rounded(std::fma(unit<Real>(), to - from, from), draw.dtype);
    if (value == rounded(to, draw.dtype)) value = rounded(from, draw.dtype);
  }
}

// Box and Muller's transform: the first half of a group has the radii, and the second the angles.
template <typename Real>
void TorchCpu::fill_group(const Draw& draw, std::span<double> out) {
  std::array<Real, kGroup> units{};
  for (Real& each : units) each = unit<Real>();
  const auto mean = static_cast<Real>(draw.distribution.first);
  const auto deviation = static_cast<Real>(draw.distribution.second);
  for (size_t i = 0; i < kGroup / 2; ++i) {
    const Real radius = std::sqrt(-2 * group_log(1 - units[i]));
    const auto [cosine, sine] = group_cosine_and_sine(2 * std::numbers::pi_v<Real> * units[i + kGroup / 2]);
    out[i] = rounded(std::fma(radius * cosine, deviation, mean), draw.dtype);
    out[i + kGroup / 2] = rounded(std::fma(radius * sine, deviation, mean), draw.dtype);
  }
}

double TorchCpu::single_normal() {
  if (spare_) return *std::exchange(spare_, std::nullopt);
  const double angle = 2 * std::numbers::pi * unit<double>();
  const double radius = std::sqrt(-2 * std::log1p(-unit<double>()));
  spare_ = radius * std::sin(angle);
  return radius * std::cos(angle);
}

std::vector<double> TorchCpu::next(const Draw& draw) {
  std::vector<double> values(draw.count);
  const bool wide = draw.dtype == DType::float64;
  const auto [law, mean, deviation] = draw.distribution;
  if (law == Law::uniform) {
    wide ? fill_uniform<double>(draw, values) : fill_uniform<float>(draw, values);
  } else if (draw.count < kGroup) {
    for (double& value : values) value = rounded(std::fma(single_normal(), deviation, mean), draw.dtype);
  } else {
    const auto fill = wide ? &TorchCpu::fill_group<double> : &TorchCpu::fill_group<float>;
    const std::span all(values);
    for (int64_t start = 0; start + kGroup <= draw.count; start += kGroup) (this->*fill)(draw, all.subspan(start));
    if (const int64_t rest = draw.count % kGroup; rest != 0) {
      // The last group is drawn anew. In 32 and 64 bits the rest had been drawn before that, and is thrown away.
      if (element_size(draw.dtype) > 2) engine_.discard(wide ? 2 * rest : rest);
      (this->*fill)(draw, all.last(kGroup));
    }
  }
  return values;
}

}  // namespace traindiff::streams
