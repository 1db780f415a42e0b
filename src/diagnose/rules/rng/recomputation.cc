#include "diagnose/measure/generators.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::rng_recomputation {
namespace {

constexpr std::string_view kExplanation = R"(
Activation checkpointing runs a forward pass again for backward, and must draw the same numbers then. If the second
result differs and nothing was drawn, the cause is `model.forward`: the code keeps some state. If it was given another
input the second time, the cause is `model.backward`.
)";

struct Repeat {
  const Call* call = nullptr;
  double error = 0;
  const IndexedStep* step = nullptr;  // of the process that ran it
  const Call* other_input = nullptr;  // it, or a module around it, if that was not given its input of the forward pass
};

using Calls = std::multimap<std::string_view, const Call*>;

// A call of that module, unless one of them had this input in the forward pass.
const Call* call_with_other_input(const Calls& calls, const Event& input) {
  const auto [begin, end] = calls.equal_range(input.name);
  for (auto entry = begin; entry != end; ++entry) {
    const auto is_same = [&](const Slot& slot) { return slot.tensor->hash == input.tensor->hash; };
    if (entry->second->inputs.empty() || std::ranges::any_of(entry->second->inputs, is_same)) return nullptr;
  }
  return begin == end ? nullptr : begin->second;
}

// The first module whose second result is none of those that it gave in the forward pass.
std::optional<Repeat> first_other_result(const IndexedStep& step) {
  if (step.ranks != nullptr) {
    for (const ranks::Rank& rank : step.ranks->all) {
      if (auto second = first_other_result(rank.step)) return second;
    }
    return std::nullopt;
  }
  Calls calls;
  const std::vector<const Event*>& repeats = step.all(Kind::recomputed_output);
  if (repeats.empty()) return std::nullopt;
  for (const MicroBatch& micro_batch : step.micro_batches) {
    for (const Call* call : micro_batch.calls) calls.emplace(call->name, call);
  }
  const Event* input = nullptr;  // of the outermost module that was last run again
  for (const Event* repeat : repeats) {
    if (!repeat->tensor) continue;
    if (repeat->attributes.contains("@input")) {
      input = repeat;
      continue;
    }
    std::optional<Repeat> closest;
    const auto [begin, end] = calls.equal_range(repeat->name);
    for (auto entry = begin; entry != end && (!closest || closest->error > 0); ++entry) {
      const auto output = std::ranges::find(entry->second->outputs, repeat->slot, &Slot::name);
      if (output == entry->second->outputs.end()) continue;
      const Gap gap = measure(Operand{{output->tensor}}, Operand{{&*repeat->tensor}});
      // With gradients on, a layer may pick another kernel.
      const double error = gap.measured() && is_fault(gap, {.gain = kForwardGain * kOpaqueGain}) ? gap.error : 0;
      if (!closest || error < closest->error) closest = {entry->second, error, &step};
    }
    if (!closest || closest->error == 0) continue;
    if (input != nullptr && is_below(repeat->name, input->name))
      closest->other_input = call_with_other_input(calls, *input);
    return closest;
  }
  return std::nullopt;
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  if (!m.step.detailed()) return;
  const StepPair& step = m.step;
  const std::optional<Repeat> a = first_other_result(step.a);
  const std::optional<Repeat> b = first_other_result(step.b);
  if (!a && !b) return;
  const Repeat second = b ? *b : a.value_or(Repeat{});
  const Call& scope = second.call->parent != nullptr ? *second.call->parent : *second.call;
  const bool draws = draw_between(*second.step, scope.begin, second.call->end) != nullptr;
  const Call* other_input = draws ? nullptr : second.other_input;
  const Call* place = other_input != nullptr ? other_input : second.call;
  std::string_view name = place->name;
  for (const PassPair& pass : step.passes) {
    const auto pair = std::ranges::find(pass.calls, place, &CallPair::b);
    if (pair != pass.calls.end()) name = pair->a->name;
  }
  Finding finding = m.finding(draws ? Cause::rng_stream : Cause::model_forward, Phase::backward, name);
  finding.run = a && b ? Side::both : side(b.has_value());
  finding.summary = fmt::format(
      "When checkpointing runs {} again for backward, its output differs from the first by {}, so the gradients are "
      "those of another forward pass.",
      module_text(*second.call), rough(second.error));
  finding.evidence = {{"error", second.error}};
  finding.fix = draws ? "checkpoint with preserve_rng_state=True, and draw from the default generator."
                      : "keep state that a forward pass changes (a counter, a cache, the mode, autocast) out of the "
                        "checkpointed code.";
  if (other_input != nullptr) {
    finding.cause = Cause::model_backward;
    finding.summary += fmt::format(" {} gets another input than it did then.", module_text(*other_input));
    finding.fix =
        "give the second pass the very input of the first: check how that is saved and restored, that nothing changes "
        "it in place, and any checkpointed code before this module.";
  }
  out.add(a && b ? Standing::note : Standing::fault, finding, {.group = "recomputed"});
}

}  // namespace

Rule rule() { return {Cause::rng_stream, kExplanation, diff_step}; }

}  // namespace traindiff::rules::rng_recomputation
