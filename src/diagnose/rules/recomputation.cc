#include <fmt/format.h>

#include <algorithm>

#include "diagnose/generators.h"
#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

struct Slip {
  const Call* call = nullptr;
  double error = 0;
  const IndexedStep* step = nullptr;  // of the process that ran it
};

// The first module whose second result is none of those that it gave in the forward pass.
std::optional<Slip> first_slip(const IndexedStep& step) {
  if (step.ranks != nullptr) {
    for (const ranks::Rank& rank : step.ranks->all) {
      if (auto slip = first_slip(rank.step)) return slip;
    }
    return std::nullopt;
  }
  std::multimap<std::string_view, const Call*> calls;
  const std::vector<const Event*>& repeats = step.all(Kind::recomputed_output);
  if (repeats.empty()) return std::nullopt;
  for (const MicroBatch& micro_batch : step.micro_batches) {
    for (const Call* call : micro_batch.calls) calls.emplace(call->name, call);
  }
  for (const Event* repeat : repeats) {
    if (!repeat->tensor) continue;
    std::optional<Slip> closest;
    const auto [begin, end] = calls.equal_range(repeat->name);
    for (auto entry = begin; entry != end && (!closest || closest->error > 0); ++entry) {
      const auto output = std::ranges::find(entry->second->outputs, repeat->slot, &Slot::name);
      if (output == entry->second->outputs.end()) continue;
      const Gap gap = measure(Operand{{output->tensor}}, Operand{{&*repeat->tensor}});
      // With gradients on, a layer may pick another kernel.
      const double error = gap.measured() && is_fault(gap, {.gain = kForwardGain * kOpaqueGain}) ? gap.error : 0;
      if (!closest || error < closest->error) closest = {entry->second, error, &step};
    }
    if (closest && closest->error > 0) return closest;
  }
  return std::nullopt;
}

}  // namespace

void judge_recomputation(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  const std::optional<Slip> a = first_slip(step.a);
  const std::optional<Slip> b = first_slip(step.b);
  if (!a && !b) return;
  const Slip slip = b ? *b : a.value_or(Slip{});
  std::string_view name = slip.call->name;
  for (const PassPair& pass : step.passes) {
    const auto pair = std::ranges::find(pass.calls, slip.call, &CallPair::b);
    if (pair != pass.calls.end()) name = pair->a->name;
  }
  const Call& scope = slip.call->parent != nullptr ? *slip.call->parent : *slip.call;
  const bool draws = draw_between(*slip.step, scope.begin, slip.call->end) != nullptr;
  Finding finding = inquiry.finding(draws ? "rng.stream" : "model.forward", Phase::backward, name);
  finding.run = a && b ? Side::both : side(b.has_value());
  finding.summary = fmt::format(
      "When checkpointing runs {} again for backward, its output differs from the first by {}, so the gradients are "
      "those of another forward pass.",
      module_text(*slip.call), rough(slip.error));
  finding.evidence = {{"error", slip.error}};
  finding.fix = draws ? "checkpoint with preserve_rng_state=True, and draw from the default generator."
                      : "keep state that a forward pass changes (a counter, a cache, the mode, autocast) out of the "
                        "checkpointed code.";
  if (a && b) {
    inquiry.ledger.note(finding, "recomputed");
  } else {
    inquiry.ledger.add(finding, "recomputed");
    inquiry.faulted = true;
  }
}

}  // namespace traindiff
