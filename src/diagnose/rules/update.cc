#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"
#include "fingerprint/algebra.h"

namespace traindiff {
namespace {

// An adaptive optimizer can turn any error in the gradient into this much: Muon orthogonalises in bfloat16.
constexpr double kAdaptiveError = 0.05;
// Updates like sign(g) flip where the gradient is within its error of zero, which is an error of about 2 sqrt(e).
constexpr double kSignFlipGain = 10;

// Fewer values than this can be proportional by chance.
constexpr int64_t kFewestProportional = 4;

size_t training_passes(const IndexedStep& step) {
  return static_cast<size_t>(std::ranges::count(step.micro_batches, true, &MicroBatch::trains));
}

bool judge_frozen(Inquiry& inquiry, const ParameterPair& pair) {
  const StepPair& step = inquiry.step;
  const bool in_b = is_moved(*pair.a);
  if (in_b == is_moved(*pair.b) || !pair.gradient || step.lacks_ranks()) return false;
  const Parameter& still = in_b ? *pair.b : *pair.a;
  const IndexedStep& run = in_b ? step.b : step.a;
  const IndexedStep& other = in_b ? step.a : step.b;
  // An optimizer that has copies of the weights leaves the last update to a script that may have ended.
  if (still.updated == nullptr && std::ranges::any_of(run.parameters, &Parameter::is_optimizers_copy)) return false;
  const bool updates_others = std::ranges::any_of(run.parameters, is_moved);
  const bool never_updates = training_passes(run) > training_passes(other);
  // An optimizer that took it and left it unchanged had a zero rate or too small an update. And with no optimizer,
  // a run's last update may have come after its model was freed.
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

// Whether a state is a multiple of the gradient or of its square, and so holds nothing of earlier steps.
bool is_memoryless(const std::vector<double>& state, const std::vector<double>& gradient) {
  return std::ranges::any_of(std::array{1, 2}, [&](int power) {
    std::vector<double> powers = gradient;
    for (double& value : powers) value = std::pow(value, power);
    const Products sums = products(state, powers);
    return sums.cells >= kFewestProportional && sums.ab * sums.ab > (1 - 1e-9) * sums.aa * sums.bb;
  });
}

// A state that the step rebuilds from nothing in one run, and carries on in the other.
std::optional<std::pair<bool, std::string_view>> forgotten_state(const ParameterPair& pair) {
  for (const auto& [key, updated] : pair.a->updated_state) {
    const auto forgets = [&key](const Parameter& run) -> std::optional<bool> {
      const auto after = run.updated_state.find(key);
      const Fingerprint* gradient = run.applied_gradient();
      if (!run.state.contains(key) || after == run.updated_state.end() || !after->second->tensor ||
          gradient == nullptr || after->second->tensor->shape != gradient->shape ||
          after->second->tensor->probes.size() != gradient->probes.size()) {
        return std::nullopt;
      }
      return is_memoryless(after->second->tensor->probes, gradient->probes);
    };
    const std::optional<bool> a = forgets(*pair.a);
    const std::optional<bool> b = forgets(*pair.b);
    if (a && b && a != b) return std::pair(*b, key);
  }
  return std::nullopt;
}

// For an optimizer with no known formula: with equal gradients and settings, only the formula or the state is left.
void explain_update(const ParameterPair& pair, Finding& finding) {
  const auto class_name = [](const Parameter& run) {
    return run.group == nullptr ? "no optimizer" : text(run.group->attributes, "@class").value_or("");
  };
  if (const auto forgotten = forgotten_state(pair)) {
    finding.cause = "optim.state";
    finding.run = side(forgotten->first);
    finding.summary +=
        fmt::format(" In {}, {} holds only this step's gradient.", letter(forgotten->first), forgotten->second);
    finding.fix = "create the optimizer's state once, at the first step.";
  } else if (class_name(*pair.a) != class_name(*pair.b)) {
    finding.summary += fmt::format(" a uses {} and b uses {}.", class_name(*pair.a), class_name(*pair.b));
    finding.fix = "make b's update follow a's formula.";
  } else {
    finding.summary += " No setting that was recorded explains that, and no known formula fits.";
    finding.fix = "compare the code of the two updates, and anything that changes gradients or weights inside it.";
  }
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
    const bool hidden = step.hides_gradients() && !pair.applied;
    if (!pair.applied && !pair.gradient && !hidden) continue;
    const Gap assumed{.fit = Gap::Fit::norms, .error = kBackwardGain * std::max(inquiry.forward.error, kFloat32Unit)};
    const std::optional<Gap> gradient = pair.applied      ? pair.applied
                                        : hidden          ? assumed
                                        : step.parallel() ? inquiry.gradient_gap(pair, 1)
                                                          : pair.gradient;
    if (!gradient->measured() || !pair.updated || pair.updated->fit != Gap::Fit::grids) continue;
    double& error = gradient_errors_[std::string(pair.a->name)];
    // A grid does not show a difference in values that are far smaller than their neighbours, and Adam does.
    const bool same = gradient->same_bits && pair.weight.same_bits;
    error = std::max({error, gradient->error, pair.weight.error, same ? 0 : kFloat32Unit});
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
    if (hidden) inquiry.resolution = std::max(inquiry.resolution.value_or(0), allowed);
    if ((error == 0 ? gap.error : gap.median_error) <= allowed && !pair.updated->nonfinite_differs) continue;

    Finding finding = inquiry.finding("optim.rule", Phase::update, pair.a->name);
    const bool factor = gap.norm_a > 0 && gap.rest < gap.error / 10;
    const TensorPair tensors{.a = {{pair.a->updated}}, .b = {{pair.b->updated}}, .gap = gap};
    finding.summary = fmt::format("The gradients {}, and the update {}.",
                                  error == 0 ? "are identical" : fmt::format("agree to {}", rough(error)),
                                  difference_text(tensors, factor));
    finding.evidence = {{"error", gap.error}, {"incoming", error}, {"tolerance", allowed}};
    explain_update(pair, finding);
    if (hidden) {
      finding.cause = "unexplained";
      finding.summary =
          fmt::format("The forward pass agrees, and the update {}. The gradients are hidden in compiled code.",
                      difference_text(tensors, factor));
      finding.fix = "record both runs without compilation, to see whether the gradients or the optimizers differ.";
    }
    inquiry.ledger.add(finding, "update", finding.cause == "optim.state" ? inquiry.basis() : Ledger::Basis::residual);
    found = true;
  }
  inquiry.faulted |= found;
}

}  // namespace traindiff
