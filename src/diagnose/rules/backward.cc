// Walks the backward pass: activations' gradients in the order they were made, then the parameters'.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "diagnose/operators.h"
#include "diagnose/ranks/places.h"
#include "diagnose/rules/reduction.h"
#include "diagnose/rules/rules.h"
#include "diagnose/site.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

struct GradientPlace {
  TensorPair tensors;
  const CallPair* call = nullptr;
  bool of_input = false;
};

std::vector<GradientPlace> places_of(const PassPair& pass, double factor, bool parallel) {
  std::vector<GradientPlace> places;
  for (const CallPair& call : pass.calls) {
    for (const TensorPair& gradient : call.output_gradients) places.push_back({gradient, &call, false});
    for (const TensorPair& gradient : call.input_gradients) places.push_back({gradient, &call, true});
  }
  std::erase_if(places, [&](const GradientPlace& place) {
    const Gap& gap = place.tensors.gap;
    return !(parallel ? gap.measured() : gap.fit == Gap::Fit::grids) || place.tensors.a.front().shape.empty();
  });
  std::ranges::stable_sort(places, {}, [](const GradientPlace& place) { return place.tensors.time; });
  for (GradientPlace& place : places) {
    if (factor == 1) break;
    place.tensors.b.factor /= factor;
    const Gap before = place.tensors.gap;
    place.tensors.gap = measure(place.tensors.a, place.tensors.b, pass.order);
    if (before.fit == Gap::Fit::norms) place.tensors.gap = by_norms(place.tensors.gap);
    place.tensors.gap.noise = before.noise;
  }
  return places;
}

// Whether rounding in the forward pass can have put a value on the other side of a kink.
bool can_flip(const Inquiry& inquiry) {
  const auto kinked = [](const IndexedStep& step) {
    return std::ranges::any_of(step.micro_batches, [](const MicroBatch& micro_batch) {
      const auto in_loss = [](const Event* loss) { return has_kink(loss_operators(*loss)); };
      return std::ranges::any_of(micro_batch.losses, in_loss) ||
             std::ranges::any_of(micro_batch.calls, [](const Call* call) { return has_kink(call->operators); });
    });
  };
  // Only PyTorch shows its operators.
  const auto unknown = [](const IndexedStep& step) {
    return std::ranges::any_of(step.micro_batches, [](const MicroBatch& micro_batch) {
      return micro_batch.trains && !micro_batch.calls.empty() && micro_batch.calls.front()->operators.empty();
    });
  };
  const StepPair& step = inquiry.step;
  return (inquiry.forward.error > 0 || !inquiry.resolution) &&
         (kinked(step.a) || kinked(step.b) || (unknown(step.a) && unknown(step.b)));
}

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

bool shows_inputs_gradients(const CallPair& call) { return !call.a->operators.empty() && !call.b->operators.empty(); }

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
    const bool cut = shows_inputs_gradients(call) &&
                     call.a->input_gradients.empty() != call.b->input_gradients.empty() &&
                     !call.output_gradients.empty();
    if (cut && call.output_gradients.front().time < time && (found == nullptr || call.a->end < found->a->end))
      found = &call;
  }
  return found;
}

void report(Inquiry& inquiry, const PassPair& pass, const GradientPlace& place, const Incoming& incoming) {
  const Gap& gap = place.tensors.gap;
  const std::string difference = difference_text(place.tensors, is_pure_factor(gap, incoming));
  const std::string before = incoming.error == 0 ? "identical" : fmt::format("equal to {}", rough(incoming.error));
  const Call* reader = place.of_input ? place.call->a : sole_reader(pass, place);
  const Call* maker = reader != nullptr ? reader : consumer(place);
  // A stage's input has no gradient of its own.
  const CallPair* cut = inquiry.step.parallel() ? nullptr : cut_before(pass, place.tensors.time);
  if (cut != nullptr && !cut->is_leaf() && place.of_input) cut = nullptr;
  Finding finding = inquiry.finding("model.backward", Phase::backward,
                                    maker != nullptr ? maker->name : owner_of(place.call->a->name));
  finding.summary =
      fmt::format("The forward pass and all earlier gradients are {}, and the gradient {} {} {}.", before,
                  place.of_input ? "that goes back from" : "that reaches", module_text(*place.call->a), difference);
  finding.evidence = {{"error", gap.error}, {"incoming", incoming.error}, {"tolerance", tolerance(incoming, gap)}};
  finding.fix =
      "check its hand-written backward with gradcheck, and look for a gradient hook, a detach(), or a saved tensor "
      "that is changed in place.";
  const auto pair = std::ranges::find(pass.calls, maker, &CallPair::a);
  if (pair != pass.calls.end()) finding.summary += operators_text(*pair);
  finding.ranks = ranks_apart(inquiry.step, pass, place.tensors, pair != pass.calls.end() ? pair->b : nullptr);
  if (cut != nullptr) {
    const bool in_b = cut->b->input_gradients.empty();
    finding.summary += fmt::format(" In {}, no gradient goes back through {}.", letter(in_b), module_text(*cut->a));
    finding.fix = "look for a detach(), .data or no_grad at that module's input.";
  } else {
    finding.site = site_of(pair != pass.calls.end() ? &*pair : nullptr, place.tensors);
  }
  inquiry.report(finding, maker != nullptr ? maker->class_name() : "");
}

bool in_terms(const GradientPlace& place) {
  return place.tensors.gap.fit == Gap::Fit::grids && place.tensors.b.front().pieces > place.tensors.a.front().pieces;
}

void report_unsummed(Inquiry& inquiry, const GradientPlace& first, const GradientPlace& place) {
  const Call& call = *first.call->a;
  Finding finding = inquiry.finding("model.backward", Phase::backward,
                                    call.is_leaf() && call.parent != nullptr ? call.parent->name : call.name);
  finding.summary = fmt::format(
      "Each of the ranks that share {} has a term of its input's gradient, and they are never added up. By {}, the "
      "gradient differs by {}.",
      module_text(call), module_text(*place.call->a), rough(place.tensors.gap.error));
  finding.evidence = {{"error", place.tensors.gap.error}};
  finding.fix = "all-reduce the gradient in backward, where the input goes into the column-parallel layer.";
  inquiry.report(finding, "unsummed");
}

void report_underflow(Inquiry& inquiry, const GradientPlace& place) {
  const StepPair& step = inquiry.step;
  const bool in_b = step.b.loss_scale < step.a.loss_scale;
  Finding finding = inquiry.finding("amp.scale", Phase::backward, place.call->a->name);
  finding.run = side(in_b);
  finding.summary =
      fmt::format("The loss scale is {} in a and {} in b. {}'s float16 gradients underflow, and differ by {} here.",
                  precise(step.a.loss_scale), precise(step.b.loss_scale), letter(in_b), rough(place.tensors.gap.error));
  finding.evidence = {{"a", step.a.loss_scale}, {"b", step.b.loss_scale}, {"error", place.tensors.gap.error}};
  finding.fix = "train in float16 with a loss scaler that starts high and may grow.";
  inquiry.report(finding);
}

void judge_activations(Inquiry& inquiry, const PassPair& pass, bool flips) {
  const auto factor = inquiry.pass_factors.find(&pass);
  Incoming worst = inquiry.forward;
  // A shared weight's error reaches gradients that it did not reach in the forward pass.
  worst.add(Incoming{.error = inquiry.weight_error});
  bool first = true;
  std::optional<GradientPlace> unsummed;  // from which on each rank has had only a term of the gradient
  for (const GradientPlace& place :
       places_of(pass, factor == inquiry.pass_factors.end() ? inquiry.loss_factor : factor->second,
                 inquiry.step.parallel())) {
    const Gap& gap = place.tensors.gap;
    const bool opaque =
        (place.of_input && place.call->opaque()) || pass.only_a.size() + pass.only_b.size() > pass.calls.size() / 4;
    Incoming incoming = worst;
    incoming.gain = kBackwardGain * (opaque ? kOpaqueGain : 1);
    const bool spread = opaque || (place.tensors.a.front().grid.samples < 4 && !place.call->is_leaf());
    const bool faulty =
        gap.nonfinite_differs ||
        (flips ? is_fault_despite_flips(gap, incoming, inquiry.forward.error, spread) : is_fault(gap, incoming));
    // The rule for the loss has judged the first gradient, with an allowance for how sharp a loss can be.
    const bool allowed = first && inquiry.forward.error > 0 && !gap.nonfinite_differs;
    first = false;
    if (inquiry.step.a.loss_scale != inquiry.step.b.loss_scale &&
        gap.error > kForwardGain * (worst.unit + inquiry.forward.error) && gap.underflow > gap.error / kForwardGain &&
        !inquiry.leaves_no_mark(gap.error)) {
      report_underflow(inquiry, place);
      return;
    }
    if (!faulty || allowed) {
      worst.add(gap);
      if (gap.fit != Gap::Fit::grids) continue;
      unsummed = in_terms(place) ? unsummed.value_or(place) : std::optional<GradientPlace>();
    } else if (!inquiry.leaves_no_mark(gap.nonfinite_differs ? 1 : gap.error)) {
      if (unsummed && in_terms(place)) {
        report_unsummed(inquiry, *unsummed, place);
      } else {
        report(inquiry, pass, place, incoming);
      }
      return;
    }
  }
  inquiry.backward.add(worst);
}

std::vector<GradientFault> find_faults(Inquiry& inquiry, bool flips) {
  std::vector<GradientFault> faults;
  double largest = 0;
  for (const ParameterPair& pair : inquiry.step.parameters) {
    if (!pair.gradient || !inquiry.gradient_counts(pair)) continue;
    if (pair.gradient->fit != Gap::Fit::grids && !(inquiry.step.parallel() && pair.gradient->measured())) continue;
    const Gap gap = inquiry.gradient_gap(pair, inquiry.loss_factor);
    const CallPair* host = inquiry.host(pair.a->name);
    const bool opaque = host == nullptr || host->opaque() || host->output_gradients.empty() ||
                        host->output_gradients.front().gap.fit != Gap::Fit::grids;
    Incoming incoming = inquiry.backward;
    incoming.add(Incoming{.error = inquiry.weight_error});
    incoming.gain = kBackwardGain * (opaque ? kOpaqueGain : 1);
    largest = std::max(largest, tolerance(incoming, gap));
    // A leaf's kinks are in the gradient of its output already, unless it has its own.
    const bool inner_flips = flips && (opaque || has_kink(host->a->operators) || has_kink(host->b->operators));
    const double forward_error = std::max(inquiry.forward.error, incoming.unit + inquiry.weight_error);
    if (gap.nonfinite_differs ||
        (inner_flips ? is_fault_despite_flips(gap, incoming, forward_error, true) : is_fault(gap, incoming))) {
      faults.push_back({&pair, gap, incoming});
    }
  }
  if (!inquiry.resolution && largest > 0) inquiry.resolution = largest;
  return faults;
}

void judge_parameters(Inquiry& inquiry, bool flips) {
  if (inquiry.step.parallel()) inquiry.loss_factor = clipping_slack(inquiry);
  const std::vector<GradientFault> faults = find_faults(inquiry, flips);
  if (inquiry.step.parallel() && explain_reduction(inquiry, faults)) return;
  // Backward meets the last parameters first.
  for (const GradientFault& fault : std::views::reverse(faults)) {
    const Gap& whole = *fault.pair->gradient;
    const std::string_view name = fault.pair->a->name;
    const CallPair* host = inquiry.host(name);
    const bool seen = fault.incoming.gain == kBackwardGain;
    // A hand-written backward that is off by a factor is the module's fault, and not a scaling of the gradient.
    const bool hand_written = seen && shows_inputs_gradients(*host) && host->a->operators != host->b->operators;
    const bool factor = is_pure_factor(whole, fault.incoming) && inquiry.loss_factor == 1;
    Finding finding = inquiry.finding("model.backward", Phase::backward, owner_of(name));
    finding.evidence = {{"error", fault.gap.error},
                        {"incoming", fault.incoming.error},
                        {"tolerance", tolerance(fault.incoming, fault.gap)}};
    const TensorPair tensors{
        .a = {{fault.pair->a->gradient()}}, .b = {{fault.pair->b->gradient()}}, .gap = factor ? whole : fault.gap};
    finding.summary = fmt::format(
        "The gradient of {} {}, while {}.", name, difference_text(tensors, factor),
        seen ? "its module's inputs and the gradient of its output agree" : "all that was recorded before it agrees");
    if (factor && !hand_written) {
      finding.cause = "grad.scale";
      finding.where = name;
      finding.evidence.emplace("factor", 1 + whole.scale);
      finding.fix =
          "look for a hook on the parameter that scales its gradient, or for a second backward pass over the same "
          "loss.";
    } else if (seen) {
      finding.site = site_of(host, tensors);
      finding.summary += operators_text(*host);
      finding.fix =
          "check the module's hand-written backward with gradcheck, and look for a hook on the parameter or another "
          "use of it.";
    } else {
      finding.fix = "record both runs at --level module and without compilation, to see where in backward they part.";
    }
    inquiry.report(finding, finding.cause == "grad.scale" || !seen ? "" : host->a->class_name());
  }
}

}  // namespace

void judge_activation_gradients(Inquiry& inquiry) {
  if (inquiry.faulted) return;
  const bool flips = can_flip(inquiry);
  inquiry.backward = inquiry.forward;
  for (const PassPair& pass : inquiry.step.passes) {
    if (!inquiry.faulted && pass.trains() && !inquiry.step.lacks_ranks()) judge_activations(inquiry, pass, flips);
  }
}

void judge_parameter_gradients(Inquiry& inquiry) {
  if (!inquiry.faulted && inquiry.step.complete()) judge_parameters(inquiry, can_flip(inquiry));
}

}  // namespace traindiff
