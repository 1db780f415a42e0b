#include "diagnose/measure/one_run/weight_copies.h"
#include "diagnose/rules/optimizer_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::optim_frozen {
namespace {

constexpr std::string_view kExplanation = R"(
A parameter has a gradient in both runs and is updated in only one.

It is in no parameter group, or the optimizer was built before a layer was replaced, or `step` is never called. Or the
optimizer steps copies of the weights, such as float32 masters or ZeRO's shards, which never go back into the model.
)";

void diff_step(const StepMeasurements& m, Candidates& out) {
  for (const ParameterPair& pair : m.step.parameters) {
    if (!is_frozen_in_one_run(m, pair)) continue;
    const bool in_b = pair.a->is_moved();
    const IndexedStep& run = in_b ? m.step.b : m.step.a;
    Finding finding = m.finding(Cause::optim_frozen, Phase::update, pair.a->name);
    finding.run = side(in_b);
    finding.summary =
        fmt::format("It has a gradient in both runs. {} updates it, and {}.", letter(!in_b),
                    run.has_optimizer ? fmt::format("no optimizer that steps in {} holds it", letter(in_b))
                                      : fmt::format("{} does not", letter(in_b)));
    finding.fix = !in_b               ? "leave it out of b's optimizer, or add it to a's."
                  : run.has_optimizer ? "add it to b's optimizer, and build the optimizer after the last change to the "
                                        "model: replacing a layer or moving the model makes new parameters."
                                      : "call optimizer.step() in b, or update it in place.";
    const auto copy = std::ranges::find_if(run.parameters, is_stepped_copy);
    if (copy != run.parameters.end() && !(in_b ? pair.b : pair.a)->applied) {
      const bool moves_model = std::ranges::any_of(
          run.parameters, [](const Parameter& each) { return each.is_moved() && !is_stepped_copy(each); });
      finding.summary = fmt::format(
          "It has a gradient in both runs. {} updates it, and {}'s optimizer steps tensors outside the model, such as "
          "{}.{}",
          letter(!in_b), letter(in_b), copy->name, moves_model ? "" : " None of the model's weights changes.");
      finding.fix =
          moves_model
              ? fmt::format("give it a copy among those of {}'s optimizer, and write that back to it after each step.",
                            letter(in_b))
              : fmt::format(
                    "after each step of {}'s optimizer, copy its tensors back into the model's weights; if they are "
                    "shards, all-gather them.",
                    letter(in_b));
    }
    out.fault(finding);
  }
}

}  // namespace

Rule rule() { return {Cause::optim_frozen, kExplanation, diff_step, replayed_difference(Cause::optim_frozen)}; }

}  // namespace traindiff::rules::optim_frozen
