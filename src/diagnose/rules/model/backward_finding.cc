#include "diagnose/rules/model/backward_finding.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnose/measure/code.h"
#include "diagnose/measure/settings.h"

namespace traindiff::rules {
namespace {

bool writes_its_backward(const IndexedStep& step, const Call* call) {
  return has_own_backward(step, call != nullptr ? std::optional(call->name) : std::nullopt);
}

}  // namespace

void advise_on_backward(const StepMeasurements& m, const CallPair* call, std::string_view otherwise, Finding& finding) {
  const bool in_a = writes_its_backward(m.step.a, call != nullptr ? call->a : nullptr);
  const bool in_b = writes_its_backward(m.step.b, call != nullptr ? call->b : nullptr);
  // Only PyTorch shows its operators, and not in format 1.
  const bool shows_code = std::ranges::count(m.step.b.all(Kind::total), "code", &Event::name) > 0;
  if (call != nullptr && m.options.compare_attributes) {
    const std::vector<SettingDifference> settings = differing_settings(*call->a->attributes, *call->b->attributes);
    const auto acts = [](const SettingDifference& each) { return each.numeric && each.key_a != "momentum"; };
    if (const auto found = std::ranges::find_if(settings, acts); found != settings.end())
      return blame_setting(*found, call->b->class_name(), finding);
  }
  finding.fix = in_a || in_b ? fmt::format("check the hand-written backward in {} with gradcheck.", in_b ? "b" : "a")
                             : fmt::format("look for {}{} that only one run has.",
                                           shows_code ? "" : "a hand-written backward, ", otherwise);
}

}  // namespace traindiff::rules
