#include "trace/step_summary.h"

#include <algorithm>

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

void Memory::raise_to(const Memory& other) {
  for (const auto field : {&Memory::host, &Memory::device, &Memory::device_peak, &Memory::reserved})
    this->*field = std::max(this->*field, other.*field);
}

Memory memory_of(const Step& step) {
  const auto vitals = std::find_if(step.events.rbegin(), step.events.rend(),
                                   [](const Event& event) { return event.kind == Kind::vitals; });
  if (vitals == step.events.rend()) return {};
  const auto read = [&](const char* key) { return number(vitals->attributes, key).value_or(0); };
  return {read("@host"), read("@device"), read("@device_peak"), read("@reserved")};
}

}  // namespace traindiff
