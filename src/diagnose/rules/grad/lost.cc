#include "diagnose/measure/accumulation.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::grad_lost {
namespace {

constexpr std::string_view kExplanation = R"(
Some micro-batches' share of the gradient is dropped.

Most often `zero_grad` is inside the loop over micro-batches. Gradients that a script moves to a flat buffer or to
float32 masters are followed to the optimizer, so a buffer that is overwritten shows too, and so does a
`main_grad`.
)";

bool collects(const IndexedStep& step) {
  if (step.ranks == nullptr) return step.collects_gradients;
  return std::ranges::any_of(step.ranks->all, [](const ranks::Rank& rank) { return rank.step.collects_gradients; });
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  if (!can_compare_accumulation(m.step)) return;
  for (const ParameterPair& pair : m.step.parameters) {
    if (!pair.gradient || !m.gradients.is_used(pair)) continue;
    const Accumulated a = accumulated_in(m.step.a, *pair.a);
    const Accumulated b = accumulated_in(m.step.b, *pair.b);
    if (a.dropped == b.dropped || !gradients_differ(m, pair)) continue;

    const bool in_b = b.dropped > a.dropped;
    const Accumulated& worse = in_b ? b : a;
    Finding finding = m.finding(Cause::grad_lost, Phase::backward, pair.a->name);
    finding.run = side(in_b);
    finding.ranks = worse.ranks;
    finding.summary =
        fmt::format("{} clears the gradient within the step, and loses the share of {} of {} backward passes.",
                    letter(in_b), worse.dropped, worse.passes);
    finding.fix = Fix(Term::zero_grad) + " once for each optimizer step, outside the loop over micro-batches.";
    if ((in_b ? pair.b : pair.a)->collected != nullptr || collects(m.step.a) || collects(m.step.b)) {
      finding.summary = fmt::format(
          "{} takes the gradient out of the parameter after each backward pass, and its optimizer gets the share of "
          "only "
          "{} of the {}. {}'s gets {}.",
          letter(in_b), worse.passes - worse.dropped, worse.passes, letter(!in_b),
          std::min(a.dropped, b.dropped) == 0 ? "their sum" : "more");
      finding.fix = "add each micro-batch's gradient to the buffer that the optimizer reads, and don't overwrite it.";
    }
    out.fault(finding, {.symptom = &pair});
  }
}

}  // namespace

Rule rule() { return {Cause::grad_lost, kExplanation, diff_step}; }

}  // namespace traindiff::rules::grad_lost
