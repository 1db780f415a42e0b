#include "diagnose/measure/operators.h"
#include "diagnose/measure/site.h"
#include "diagnose/rank_places.h"
#include "diagnose/rules/model/backward_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::model_backward {
namespace {

constexpr std::string_view kExplanation = R"(
The forward pass agrees, and a module's own code sends back another gradient.

Check a hand-written `backward` with `torch.autograd.gradcheck`. Look for a `detach` on one path, a gradient hook, and a
saved tensor that is changed through `.data`.
)";

// The call whose own code uses an output: the first above it that does not merely return it.
const Call* consumer(const GradientPlace& place) {
  const auto output = std::ranges::find(place.call->a->outputs, place.tensors.slot, &Slot::name);
  const Call* call = place.call->a->parent;
  if (output == place.call->a->outputs.end()) return call;
  const auto returns_it = [&](const Slot& slot) { return slot.tensor->hash == output->tensor->hash; };
  while (call != nullptr && call->parent != nullptr && std::ranges::any_of(call->outputs, returns_it))
    call = call->parent;
  return call;
}

// Where only the gradients of outputs are recorded: the leaf that is given this output, if no other is.
const Call* sole_reader(const PassPair& pass, const GradientPlace& place) {
  const auto output = std::ranges::find(place.call->a->outputs, place.tensors.slot, &Slot::name);
  if (output == place.call->a->outputs.end()) return nullptr;
  const Call* found = nullptr;
  for (const CallPair& call : pass.calls) {
    const auto is_it = [&](const Slot& input) { return input.tensor->hash == output->tensor->hash; };
    if (shows_inputs_gradients(call) || !call.is_leaf() || &call == place.call ||
        std::ranges::none_of(call.a->inputs, is_it))
      continue;
    if (found != nullptr) return nullptr;
    found = call.a;
  }
  return found;
}

// A module that passes a gradient back to its input in only one run, the last to do so before `time`.
const CallPair* cut_before(const PassPair& pass, size_t time) {
  const CallPair* found = nullptr;
  for (const CallPair& call : pass.calls) {
    const bool cut = shows_inputs_gradients(call) && !call.compiled() &&
                     call.a->input_gradients.empty() != call.b->input_gradients.empty() &&
                     !call.output_gradients.empty();
    if (cut && call.output_gradients.front().time < time && (found == nullptr || call.a->end < found->a->end))
      found = &call;
  }
  return found;
}

void explain(const StepMeasurements& m, const BackwardDifference& found, Candidates& out) {
  const PassPair& pass = *found.pass;
  const GradientPlace& place = found.place;
  const Incoming& incoming = found.incoming;
  const Gap& gap = place.tensors.gap;
  const std::string difference = difference_text(place.tensors, is_pure_factor(gap, incoming));
  const std::string before = found.before.plural_with(incoming.error);
  const Call* reader = place.of_input ? place.call->a : sole_reader(pass, place);
  const Call* maker = reader != nullptr ? reader : consumer(place);
  Span span = place.span;
  const SpanBlame blame = span.empty() ? SpanBlame() : blame_in(m.step, pass, span, true);
  if (blame.call != nullptr) maker = blame.call->a;
  const auto has_other_forward = [&](const ForwardDifference& each) {
    return !each.heals && each.maker() != nullptr && each.maker()->a == maker;
  };
  if (std::ranges::any_of(m.activations, has_other_forward)) return;
  // A stage's input has no gradient of its own.
  const CallPair* cut = m.step.parallel() ? nullptr : cut_before(pass, place.tensors.time);
  if (cut != nullptr && !cut->is_leaf() && place.of_input) cut = nullptr;
  Finding finding =
      m.finding(Cause::model_backward, Phase::backward, maker != nullptr ? maker->name : owner_of(place.call->a->name));
  finding.summary =
      fmt::format("{}{} the gradient {} {} {}.",
                  m.has_same_inputs ? "With a's values fed to every module,"
                                    : "The forward pass and all earlier gradients " + before + ", and",
                  span.empty() ? "" : " after " + span_text(span) + ",",
                  place.of_input ? "that goes back from" : "that reaches", module_text(*place.call->a), difference);
  finding.evidence = {{"error", gap.error}, {"incoming", incoming.error}, {"tolerance", tolerance(incoming, gap)}};
  add_span(span, blame, finding);
  const auto pair = std::ranges::find(pass.calls, maker, &CallPair::a);
  if (pair != pass.calls.end()) finding.summary += operators_text(*pair);
  finding.ranks = ranks_apart(m.step, pass, place.tensors, pair != pass.calls.end() ? pair->b : nullptr);
  if (cut != nullptr) {
    const bool in_b = cut->b->input_gradients.empty();
    finding.summary += fmt::format(" In {}, no gradient goes back through {}.", letter(in_b), module_text(*cut->a));
    finding.fix = "look for a detach(), .data or no_grad at that module's input.";
  } else {
    advise_on_backward(m, pair != pass.calls.end() ? &*pair : nullptr,
                       "a gradient hook, a detach(), or an in-place change to a saved tensor", finding);
    finding.site = site_of(pair != pass.calls.end() ? &*pair : nullptr, place.tensors);
  }
  out.fault(finding,
            {.effect_of = m.effect_of(), .group = maker != nullptr ? maker->class_name() : "", .symptom = &found});
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  for (const BackwardDifference& found : m.activation_gradients_apart) explain(m, found, out);
}

}  // namespace

Rule rule() { return {Cause::model_backward, kExplanation, diff_step}; }

}  // namespace traindiff::rules::model_backward
