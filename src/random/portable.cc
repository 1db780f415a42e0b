#include "random/portable.h"

#include <xxhash.h>

#include <cmath>
#include <numbers>

#include "random/philox.h"

namespace traindiff::streams {
namespace {

// Maths libraries differ in their last bits, so these series use only operations that IEEE 754 rounds exactly.
constexpr int kSeriesTerms = 14;

// log x = 2 atanh((x - 1) / (x + 1))
double series_log(double x) {
  int twos = 0;
  double fraction = std::frexp(x, &twos);
  if (fraction < 0.75) {
    fraction *= 2;
    --twos;
  }
  const double t = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int k = kSeriesTerms - 1; k >= 0; --k) sum = sum * (t * t) + 1.0 / (2 * k + 1);
  return twos * std::numbers::ln2 + 2 * t * sum;
}

// For an angle of at most pi/2 in size.
double series_sine(double angle) {
  double sum = 1;
  for (int k = kSeriesTerms; k >= 1; --k) sum = 1 - sum * (angle * angle) / (2 * k * (2 * k + 1));
  return angle * sum;
}

// In (0, 1).
double centred_unit(uint32_t low, uint32_t high) {
  return (static_cast<double>((uint64_t{high} << 32 | low) >> 12) + 0.5) * 0x1p-52;
}

}  // namespace

std::vector<double> portable(uint64_t seed, std::string_view parameter, const Draw& draw, int64_t first) {
  const uint64_t name = XXH64(parameter.data(), parameter.size(), 0);
  const auto [law, a, b] = draw.distribution;
  std::vector<double> values(draw.count);
  for (int64_t i = 0; i < draw.count; ++i) {
    const Block block = philox(seed, first + i, name);
    const double u = centred_unit(block[0], block[1]);
    const double v = centred_unit(block[2], block[3]);
    // Half a turn gives the sine the same distribution as a whole one.
    const double value = law == Law::uniform
                             ? a + (b - a) * u
                             : a + b * (std::sqrt(-2 * series_log(u)) * series_sine(std::numbers::pi * (v - 0.5)));
    values[i] = rounded(value, draw.dtype);
  }
  return values;
}

}  // namespace traindiff::streams
