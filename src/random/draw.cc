#include "random/draw.h"

#include <algorithm>
#include <cmath>

namespace traindiff::streams {
namespace {

double fan_in(const Shape& shape) {
  const int64_t inputs = element_count(shape) / shape[0];
  return static_cast<double>(inputs);
}
double fan_out(const Shape& shape) {
  return fan_in(shape) / static_cast<double>(shape[1]) * static_cast<double>(shape[0]);
}

double xavier_deviation(const Shape& shape) { return std::sqrt(2 / (fan_in(shape) + fan_out(shape))); }

// The gain is that of a leaky ReLU with a slope of 0. Python's own order of operations decides the last bit.
double kaiming_deviation(const Shape& shape) {
  static const double gain = std::sqrt(2.0);  // NOLINT(modernize-use-std-numbers)
  return gain / std::sqrt(fan_in(shape));
}

Distribution uniform_with(double deviation) {
  const double bound = std::sqrt(3.0) * deviation;
  return {Law::uniform, -bound, bound};
}

Distribution normal_with(double deviation) { return {Law::normal, 0, deviation}; }

}  // namespace

const std::vector<Initialiser>& initialisers() {
  static const std::vector<Initialiser> all = {
      {"uniform", 0, [](const Shape&) { return Distribution(); }},
      {"normal", 0, [](const Shape&) { return normal_with(1); }},
      {"xavier_uniform", 2, [](const Shape& shape) { return uniform_with(xavier_deviation(shape)); }},
      {"xavier_normal", 2, [](const Shape& shape) { return normal_with(xavier_deviation(shape)); }},
      {"kaiming_uniform", 2, [](const Shape& shape) { return uniform_with(kaiming_deviation(shape)); }},
      {"kaiming_normal", 2, [](const Shape& shape) { return normal_with(kaiming_deviation(shape)); }},
  };
  return all;
}

double rounded(double value, DType dtype) {
  if (dtype == DType::float64) return value;
  const double single = static_cast<float>(value);
  if (dtype == DType::float32 || single == 0) return single;
  const bool is_half = dtype == DType::float16;
  const int last_place = std::max(std::ilogb(single), is_half ? -14 : -126) - (is_half ? 10 : 7);
  return std::ldexp(std::nearbyint(std::ldexp(single, -last_place)), last_place);
}

}  // namespace traindiff::streams
