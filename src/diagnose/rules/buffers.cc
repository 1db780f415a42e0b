#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "diagnose/rules/rules.h"
#include "diagnose/settings.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

// PaddlePaddle's running variance takes each batch's over n values, and the other frameworks' over n - 1.
bool is_biased_variance(const ParameterPair& pair, const CallPair* call, double error) {
  const auto of_paddle = [](const Parameter& buffer) {
    return buffer.name.substr(buffer.name.rfind('.') + 1) == "_variance";
  };
  if (of_paddle(*pair.a) == of_paddle(*pair.b)) return false;
  if (call == nullptr || !call->is_leaf() || call->inputs.empty()) return error < 0.5;
  const double values = static_cast<double>(call->inputs.front().gap.count) / static_cast<double>(pair.weight.count);
  return error < 2 / values;
}

}  // namespace

void judge_buffers(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  // Each micro-batch moves running statistics once, and they do not enter training.
  if (inquiry.faulted || std::ranges::any_of(step.passes, &PassPair::joined)) return;
  bool found = false;
  for (const ParameterPair& pair : step.buffers) {
    if (!pair.updated || pair.updated->fit != Gap::Fit::grids || pair.updated->integers ||
        inquiry.idle.contains(pair.a->name))
      continue;
    Gap gap = *pair.updated;
    const CallPair* call = inquiry.host(pair.a->name);
    // The mean of centred values is what is left after they cancel.
    const double input = call == nullptr || call->inputs.empty() || !pair.a->key().ends_with("mean")
                             ? 0
                             : call->inputs.front().gap.rms();
    if (gap.rms() < input / 100) gap.error *= gap.rms() / (input / 100);
    gap.freedom = 0;
    Incoming incoming = inquiry.forward;
    incoming.add(pair.weight);
    if (!is_fault(gap, incoming) && !gap.nonfinite_differs) continue;

    Finding finding = inquiry.finding("model.forward", Phase::forward, owner_of(pair.a->name));
    finding.summary = fmt::format("The forward pass agrees, but leaves the buffer {} different by {}.", pair.a->name,
                                  rough(gap.error));
    finding.evidence = {{"error", gap.error}, {"tolerance", tolerance(incoming, gap)}};
    if (is_biased_variance(pair, call, gap.error)) {
      finding.summary +=
          " PaddlePaddle keeps the biased variance, and no setting changes that. Only evaluation uses it.";
      inquiry.ledger.note(finding, "biased");
      continue;
    }
    finding.fix = "compare how the module updates it, and how many forward passes in training mode each step makes.";
    const bool own = call != nullptr && call->a->name == owner_of(pair.a->name);
    const auto settings =
        own ? differing_settings(*call->a->attributes, *call->b->attributes) : std::vector<SettingDifference>();
    if (!settings.empty() && inquiry.options.compare_attributes)
      blame_setting(settings.front(), call->b->class_name(), finding);
    inquiry.ledger.add(finding, own ? call->a->class_name() : "", inquiry.basis());
    found = true;
  }
  inquiry.faulted |= found;
}

}  // namespace traindiff
