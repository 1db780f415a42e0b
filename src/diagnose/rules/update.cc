#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

// An adaptive optimizer can turn any error in the gradient into this much: Muon orthogonalises in bfloat16.
constexpr double kAdaptiveError = 0.05;
// Updates like sign(g) flip where the gradient is within its error of zero, which is an error of about 2 sqrt(e).
constexpr double kSignFlipGain = 10;

bool moved(const Parameter& parameter) {
  return parameter.updated != nullptr && parameter.updated->hash != parameter.weight().hash;
}

size_t training_passes(const IndexedStep& step) {
  return static_cast<size_t>(std::ranges::count(step.micro_batches, true, &MicroBatch::trains));
}

bool judge_frozen(Inquiry& inquiry, const ParameterPair& pair) {
  const StepPair& step = inquiry.step;
  const bool in_b = moved(*pair.a);
  if (in_b == moved(*pair.b) || !pair.gradient) return false;
  const Parameter& still = in_b ? *pair.b : *pair.a;
  const IndexedStep& run = in_b ? step.b : step.a;
  const IndexedStep& other = in_b ? step.a : step.b;
  // An optimizer that took it and left it unchanged had a zero rate or too small an update. And with no optimizer,
  // a run's last update may have come after its model was freed.
  const bool updates_others = std::ranges::any_of(run.parameters, moved);
  const bool never_updates = training_passes(run) > training_passes(other);
  if (still.applied != nullptr || is_zero(*still.gradient()) || !(run.has_optimizer || updates_others || never_updates))
    return false;
  if (!run.has_optimizer && !never_updates && inquiry.gradient_gap(pair, 1).freedom == 0 && !pair.gradient->same_bits)
    return false;
  Finding finding = inquiry.finding("optim.frozen", Phase::update, pair.a->name);
  finding.run = side(in_b);
  finding.summary = fmt::format("It has a gradient in both runs. {} updates it, and {}.", letter(!in_b),
                                run.has_optimizer ? fmt::format("no optimizer that steps in {} holds it", letter(in_b))
                                                  : fmt::format("{} does not", letter(in_b)));
  finding.fix = !in_b               ? "leave it out of b's optimizer, or add it to a's."
                : run.has_optimizer ? "add it to b's optimizer, and build the optimizer after the last change to the "
                                      "model: replacing a layer or moving the model makes new parameters."
                                    : "call optimizer.step() in b, or update it in place.";
  inquiry.ledger.add(finding);
  return true;
}

// That is for the rule that replays optimizers, which knows when a script decays its weights by hand instead.
bool decays_otherwise(const ParameterPair& pair) {
  const Event* a = pair.a->group;
  const Event* b = pair.b->group;
  return a != nullptr && b != nullptr && text(a->attributes, "@class") == text(b->attributes, "@class") &&
         number(a->attributes, "weight_decay") != number(b->attributes, "weight_decay");
}

}  // namespace

void UpdateRule::judge(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  if (!step.complete() || step.a.skipped || step.b.skipped) return;
  bool found = false;
  for (const ParameterPair& pair : step.parameters) {
    if (judge_frozen(inquiry, pair)) {
      found = true;
      continue;
    }
    const std::optional<Gap>& gradient = pair.applied ? pair.applied : pair.gradient;
    if (!gradient || !pair.updated || pair.updated->fit != Gap::Fit::grids) continue;
    double& error = gradient_errors_[std::string(pair.a->name)];
    error = std::max({error, gradient->error, pair.weight.error});
    if (inquiry.faulted || decays_otherwise(pair)) continue;

    const Gap gap =
        measure_change(pair.a->weight(), *pair.a->updated, pair.b->weight(), *pair.b->updated, pair.transposed);
    const double size = std::max(gap.norm_a, gap.norm_b);
    // Part of a vector, such as the keys' third of a fused bias, can have a gradient of pure rounding.
    if (size == 0 || (error > 0 && squeezed(pair.a->weight().shape).size() < 2)) continue;
    // Each weight is rounded after the update, and so is each of the four grids.
    const double rounding = (2 * pair.weight.unit + 16 * kFloat32Unit) * pair.weight.norm_a / size +
                            kForwardGain * std::max(gap.unit, kFloat32Unit);
    const double allowed =
        rounding + (error == 0 ? 0 : kAdaptiveError + kForwardGain * error + kSignFlipGain * std::sqrt(error));
    if ((error == 0 ? gap.error : gap.median_error) <= allowed && !pair.updated->nonfinite_differs) continue;

    Finding finding = inquiry.finding("unexplained", Phase::update, pair.a->name);
    const bool factor = gap.norm_a > 0 && gap.rest < gap.error / 10;
    const TensorPair tensors{.a = {{pair.a->updated}}, .b = {{pair.b->updated}}, .gap = gap};
    finding.summary = fmt::format("The gradients {}, and the update {}.",
                                  error == 0 ? "are identical" : fmt::format("agree to {}", rough(error)),
                                  difference_text(tensors, factor));
    finding.evidence = {{"error", gap.error}, {"incoming", error}, {"tolerance", allowed}};
    finding.fix = "compare the optimizers, their settings and their states.";
    inquiry.ledger.add(finding, "update", inquiry.basis());
    found = true;
  }
  inquiry.faulted |= found;
}

}  // namespace traindiff
