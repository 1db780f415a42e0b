#include "diagnose/optimizer/history.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "diagnose/optimizer/declared.h"

namespace traindiff::optimizer {
namespace {

// An update takes several operations, each of which rounds.
constexpr double kRoundingsPerUpdate = 4;
// Kernels that hold 0.999 in float32 get 1 - beta2, and so the update, wrong by about 1e-5.
constexpr double kSettingRounding = 5e-6;
// As a root mean square, in units of the noise. The true formula leaves less than 1.
constexpr double kDeclaredMisfit = 4;

bool finite(const Probes& probes) {
  return std::ranges::all_of(probes, [](double value) { return std::isfinite(value); });
}

}  // namespace

Probes update_noise(const Probes& weight, const Probes& after, double unit) {
  double squares = 0;
  for (size_t i = 0; i < weight.size(); ++i) squares += std::pow(after[i] - weight[i], 2);
  // A change may be small because its terms cancelled, and then it still has their error.
  const double typical = std::sqrt(squares / static_cast<double>(weight.size()));
  Probes noise(weight.size());
  for (size_t i = 0; i < weight.size(); ++i) {
    const double change = std::max(std::abs(after[i] - weight[i]), typical);
    noise[i] = unit * std::abs(weight[i]) + (kRoundingsPerUpdate * unit + kSettingRounding) * change +
               std::numeric_limits<float>::min();
  }
  return noise;
}

std::optional<Update> read_update(const Parameter& parameter, const IndexedStep& step) {
  const bool held = parameter.reaches_optimizer();
  const Fingerprint* gradient = held ? parameter.applied_gradient() : parameter.gradient();
  if (gradient == nullptr || parameter.updated == nullptr) return std::nullopt;
  const auto taken = parameter.state.find("weight");
  const Fingerprint& weight =
      taken != parameter.state.end() && taken->second->tensor ? *taken->second->tensor : parameter.weight();

  Update update{.weight = weight.probes, .gradient = gradient->probes, .after = parameter.updated->probes};
  const size_t probes = update.weight.size();
  if (probes == 0 || update.gradient.size() != probes || update.after.size() != probes) return std::nullopt;
  for (double& value : update.gradient) value /= held ? parameter.applied_scale() : step.loss_scale;
  if (!finite(update.weight) || !finite(update.gradient) || !finite(update.after)) return std::nullopt;

  double unit = rounding_unit(weight.dtype);
  update.noise = update_noise(update.weight, update.after, unit);
  for (const auto& [name, event] : parameter.updated_state) {
    if (event->tensor) unit = std::max(unit, rounding_unit(event->tensor->dtype));
  }
  update.coarse = unit > rounding_unit(DType::float32);
  update.moments = read_moments(read_state(parameter.state), probes);
  return update;
}

Probes replay(const Formula& formula, const Update& update, std::vector<Moments>& moments) {
  Probes weights(update.weight.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = advance(formula, update.weight[i], update.gradient[i], moments[i]);
  }
  return weights;
}

bool follows(const Formula& formula, const Update& update) {
  std::vector<Moments> moments = update.moments;
  const Probes weights = replay(formula, update, moments);
  double squares = 0;
  for (size_t i = 0; i < weights.size(); ++i) squares += std::pow((weights[i] - update.after[i]) / update.noise[i], 2);
  return std::sqrt(squares / static_cast<double>(weights.size())) <= kDeclaredMisfit;
}

}  // namespace traindiff::optimizer
