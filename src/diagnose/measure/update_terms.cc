#include "diagnose/measure/update_terms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <vector>

#include "diagnose/measure/tolerances.h"
#include "fingerprint/algebra.h"

namespace traindiff {
namespace {

// In deviations. The grids of matrices of low rank have longer tails than a normal distribution.
constexpr double kBeyondChance = 5;
// A direction in fewer cells than this says little.
constexpr int64_t kFewestForDirection = 16;

using Cells = std::vector<double>;

Cells plus(Cells x, double factor, const Cells& y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] += factor * y[i];
  return x;
}

// How many times `x` holds `y`.
double multiple(const Cells& x, const Cells& y) {
  const Products sums = products(x, y);
  return sums.bb > 0 ? sums.ab / sums.bb : 0;
}

double length_of(const Cells& x) { return std::sqrt(products(x, x).aa); }

double cosine(const Cells& x, const Cells& y) { return multiple(x, y) * length_of(y) / length_of(x); }

}  // namespace

std::optional<double> Estimate::sure() const {
  return std::abs(value) > kBeyondChance * deviation ? std::optional(value) : std::nullopt;
}

Estimate pooled(std::span<const Estimate> estimates) {
  double sum = 0;
  double weights = 0;
  for (const auto& [value, deviation] : estimates) {
    const double weight = std::pow(std::max(deviation, kFloat32Unit), -2);
    sum += weight * value;
    weights += weight;
  }
  return weights > 0 ? Estimate{sum / weights, 1 / std::sqrt(weights)} : Estimate{};
}

std::optional<UpdateTerms> update_terms(const ParameterPair& pair) {
  const auto gradient_of = [](const Parameter& run) {
    return run.reaches_optimizer() ? run.applied_gradient() : run.gradient();
  };
  const Fingerprint& weight = pair.a->weight();
  const std::array others{pair.a->updated, &pair.b->weight(), pair.b->updated, gradient_of(*pair.a)};
  const auto fits = [&](const Fingerprint* each) {
    return each != nullptr && each->pieces == 1 && each->shape == weight.shape &&
           each->grid.cells.size() == weight.grid.cells.size();
  };
  if (pair.transposed || !std::ranges::all_of(others, fits)) return std::nullopt;

  const Cells& w = weight.grid.cells;
  const Cells whole_a = plus(w, -1, pair.a->updated->grid.cells);
  const Cells whole_b = plus(pair.b->weight().grid.cells, -1, pair.b->updated->grid.cells);
  const Cells a = plus(whole_a, -multiple(whole_a, w), w);
  const Cells b = plus(whole_b, -multiple(whole_b, w), w);
  const Products sums = products(a, b);
  if (sums.cells < kFewestForDirection || !(sums.aa > 0) || !(sums.bb > 0) || !std::isfinite(sums.dd))
    return std::nullopt;

  const double chance = 1 / std::sqrt(static_cast<double>(sums.cells));
  UpdateTerms terms{.factor = std::sqrt(sums.bb / sums.aa)};
  terms.turn = length_of(plus(b, -terms.factor, a)) / length_of(b);
  const Cells& gradient = others.back()->grid.cells;
  terms.lean = {cosine(b, gradient) - cosine(a, gradient), chance * terms.turn};
  if (const Cells apart = plus(whole_b, -1, whole_a); length_of(w) > 0 && length_of(apart) > 0) {
    terms.decay = {multiple(apart, w), chance * std::sqrt(sums.dd) / length_of(w)};
    terms.in_decay = std::abs(cosine(apart, w));
  } else {
    terms.decay.deviation = 1;
  }
  return terms;
}

bool is_updated_in_bfloat16(const Parameter& parameter) {
  const std::vector<double>& before = parameter.weight().probes;
  const std::vector<double>& after = parameter.updated->probes;
  if (parameter.group == nullptr || before.size() != kProbeCount || after.size() != kProbeCount) return false;
  const Attributes& group = parameter.group->attributes;
  // Small steps of large weights have too few digits to show it.
  if (text(group, "@class") == "Muon" && group.contains("ns_coefficients.0")) return true;
  const double kept = 1 - (number(group, "lr").value_or(0) * number(group, "weight_decay").value_or(0));
  std::array<double, kProbeCount> steps{};
  for (size_t i = 0; i < steps.size(); ++i) steps.at(i) = std::abs(after[i] - (kept * before[i]));
  const double largest = std::ranges::max(steps);
  // Updates such as a sign's have one size, which fits any type.
  if (!(largest > 0) ||
      std::ranges::count_if(steps, [&](double step) { return step < 0.9 * largest; }) < kProbeCount / 2)
    return false;
  const auto fits = [&](int mantissa) {
    const double factor = largest / mantissa;
    return std::ranges::all_of(std::views::iota(0, kProbeCount), [&](int i) {
      int exponent = 0;
      const double digits = std::frexp(steps.at(i) / factor, &exponent) / kBfloat16Unit;
      const double slack = 4 * kFloat32Unit *
                           (std::max(-parameter.weight().statistics.min, parameter.weight().statistics.max) + largest);
      const double spacing = std::ldexp(factor * kBfloat16Unit, exponent);
      return std::abs(digits - std::round(digits)) * spacing <= slack && slack < factor / 10;
    });
  };
  return std::ranges::any_of(std::views::iota(128, 256), fits);
}

}  // namespace traindiff
