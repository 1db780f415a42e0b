#include "diagnose/measure/code.h"
#include "diagnose/measure/settings.h"
#include "diagnose/rules/loss_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::loss_value {
namespace {

constexpr std::string_view kExplanation = R"(
The model's outputs agree, and the loss or its gradient does not.

Compare the reduction, class weights, label smoothing, ignored labels and extra terms. Under accumulation, a mean of
micro-batches' means is not the mean over tokens. The targets of a hand-written loss are not recorded, so other targets
show here too. The loss's value can be equal, or zero, while its rewards, advantages or beta differ.
)";

const char* fix_for(const LossDifference& loss) {
  if (loss.values.any_compared() && !loss.pass->joined() && (loss.factor || loss.gradient_error))
    return "compare what weights the loss's terms, such as rewards, advantages, a temperature or beta, and what is "
           "detached.";
  if (loss.factor)
    return "normalise b's loss as a's is: by the same count of samples, tokens or elements, and with the same weight.";
  if (loss.gradient_error && loss.pass->joined())
    return "weight each micro-batch by its share of the samples or tokens: a mean of means is not the mean.";
  if (!loss.gradient_error && loss.has_same_gradient)
    return "look for a term that only one run adds, or weights otherwise: a penalty on the weights, or an auxiliary "
           "loss.";
  return "compare the two loss functions: their terms, weights, ignored labels and targets.";
}

// A number that a module returns in both runs, and that backward reaches in only one.
bool blame_unused_term(const PassPair& pass, Finding& finding) {
  for (const CallPair& call : pass.calls) {
    for (const TensorPair& output : call.outputs) {
      const auto is_reached = [&](const Call& side) {
        return std::ranges::count(side.output_gradients, output.slot, &Slot::name) > 0;
      };
      const bool in_b = is_reached(*call.b);
      if (!output.a.front().shape.empty() || !output.gap.measured() || output.gap.error > kCoarsestMatch ||
          in_b == is_reached(*call.a) || !shows_inputs_gradients(call))
        continue;
      const std::string term = fmt::format("the number that {} returns{}", module_text(*call.a),
                                           output.slot.empty() ? "" : fmt::format(" as `{}`", output.slot));
      finding.summary += fmt::format(" Only in {} does backward reach {}.", letter(in_b), term);
      finding.fix = in_b ? fmt::format("leave {} out of b's loss.", term)
                         : fmt::format("add {} to b's loss as a tensor, with a's weight.", term);
      return true;
    }
  }
  return false;
}

// Says whether the loss's own code has another constant.
bool blame_constant(const StepPair& step, Finding& finding) {
  const CodeDifference code = compare_code(step, nullptr);
  if (code.kind != CodeDifference::Kind::constant) return false;
  finding.summary += " " + code.sentence("in a", "in b");
  finding.fix = "give b's loss the same constants as a's: its weights, its temperature or its beta.";
  return true;
}

Finding of_function(const StepMeasurements& m, const LossDifference& loss) {
  Finding finding = observe(m, loss);
  finding.fix = fix_for(loss);
  if (loss.pass->calls.empty()) {
    finding.cause = Cause::unexplained;
    finding.fix = "record both runs without compiling the whole step: its batch and its forward pass are hidden.";
  } else if (!loss.outputs.any_compared()) {
    finding.fix += " The fault may as well be in the model: pass its output to traindiff.watch in both runs to tell.";
  }
  const auto settings = differing_settings(loss.a.event->attributes, loss.b.event->attributes);
  const auto a = reduction_of(*loss.pass->a.front());
  const auto b = reduction_of(*loss.pass->b.front());
  if (!settings.empty()) {
    blame_setting(settings.front(), "the loss", finding);
  } else if (loss.factor && a && b && a != b) {
    blame_setting({"reduction", "reduction", *a, *b}, "the loss", finding);
  } else if (finding.cause == Cause::loss_value &&
             (blame_unused_term(*loss.pass, finding) || (!loss.pass->joined() && blame_constant(m.step, finding)))) {
    return finding;
  } else if (!loss.factor && finding.cause == Cause::loss_value) {
    const double error =
        std::abs(loss.b.value - loss.a.value) / std::max(std::abs(loss.a.value), std::abs(loss.b.value));
    finding.site =
        Site{.error = loss.gradient_error.value_or(std::isfinite(error) ? error : 1), .unit = m.forward.unit};
  }
  return finding;
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  for (const LossDifference& loss : m.losses) {
    if (loss.kind == LossDifference::Kind::function)
      out.fault(of_function(m, loss), {.effect_of = m.effect_of(), .symptom = &loss});
    if (loss.kind != LossDifference::Kind::value_alone) continue;
    Finding note = m.finding(Cause::loss_value, Phase::loss);
    note.summary = fmt::format(
        "The losses that backward starts from are {:.7g} in a and {:.7g} in b, and their gradients point the same way.",
        loss.a.value, loss.b.value);
    out.note(note, {.effect_of = EffectOf::this_step});
  }
}

}  // namespace

Rule rule() { return {Cause::loss_value, kExplanation, diff_step}; }

}  // namespace traindiff::rules::loss_value
