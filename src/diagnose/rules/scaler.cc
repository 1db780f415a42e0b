#include <fmt/format.h>

#include <algorithm>

#include "diagnose/rules/rules.h"
#include "diagnose/settings.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

std::string scale_text(const IndexedStep& step) { return step.has_scaler ? precise(step.loss_scale) : "none"; }

bool overflows(const IndexedStep& step) {
  return std::ranges::any_of(step.parameters, [](const Parameter& each) {
    return each.gradient() != nullptr && !is_finite(*each.gradient());
  });
}

}  // namespace

void judge_scaler(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  if ((!step.a.has_scaler && !step.b.has_scaler) || !step.complete()) return;
  const std::vector<const Event*> scalers_a = step.a.all(Kind::scaler);
  const std::vector<const Event*> scalers_b = step.b.all(Kind::scaler);
  const auto policy = scalers_a.empty() || scalers_b.empty()
                          ? std::vector<SettingDifference>()
                          : differing_settings(scalers_a.front()->attributes, scalers_b.front()->attributes);
  Finding finding = inquiry.finding("amp.scale", Phase::update);
  const std::string scales =
      fmt::format("The loss scale is {} in a and {} in b.", scale_text(step.a), scale_text(step.b));
  if (step.a.skipped != step.b.skipped) {
    finding.run = side(step.b.skipped);
    finding.summary = fmt::format("{}'s gradients overflow, so its loss scaler skips the update; {} makes it. {}",
                                  letter(step.b.skipped), letter(step.a.skipped), scales);
    finding.fix = step.a.loss_scale == step.b.loss_scale
                      ? "the scale is at the edge of overflow: start both runs from a lower one."
                      : "give both scalers the same init_scale, and restore the scaler's state on resuming.";
    if (!policy.empty()) blame_setting(policy.front(), "the loss scaler", finding);
    finding.evidence.insert({{"scale_a", step.a.loss_scale}, {"scale_b", step.b.loss_scale}});
    // With equal scales, an overflow in one run alone is the effect of whatever made its gradients larger.
    const bool same_scale = step.a.loss_scale == step.b.loss_scale;
    inquiry.ledger.add(finding, "", same_scale ? Ledger::Basis::blurred : inquiry.basis());
  } else if (step.a.loss_scale != step.b.loss_scale) {
    finding.summary = scales + " Gradients are compared with it taken out.";
    finding.evidence = {{"scale_a", step.a.loss_scale}, {"scale_b", step.b.loss_scale}};
    inquiry.ledger.note(finding);
  }
  // Gradients that overflowed are thrown away, and there is nothing to judge in them.
  inquiry.faulted |= step.a.skipped || step.b.skipped || overflows(step.a) || overflows(step.b);
}

}  // namespace traindiff
