#include "trace/step_summary.h"

namespace traindiff {
namespace {

double unscaled(double value, const Event& event) { return value / number(event.attributes, "@scale").value_or(1); }

}  // namespace

std::optional<double> step_loss(const Step& step) {
  std::optional<double> sum;
  for (const Event& event : step.events) {
    if (event.kind != Kind::loss || !event.tensor || event.tensor->probes.size() != 1) continue;
    sum = sum.value_or(0) + unscaled(event.tensor->probes.front(), event);
  }
  return sum;
}

std::optional<double> learning_rate(const Step& step) {
  for (const Event& event : step.events) {
    if (event.kind != Kind::optimizer) continue;
    if (const auto rate = number(event.attributes, "lr")) return rate;
  }
  return std::nullopt;
}

std::optional<double> gradient_norm(const Step& step) {
  std::optional<double> last;
  for (const Event& event : step.events) {
    if (event.kind != Kind::total || event.name != "gradient") continue;
    if (const auto norm = number(event.attributes, "@norm")) last = unscaled(*norm, event);
  }
  return last;
}

}  // namespace traindiff
