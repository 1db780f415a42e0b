#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "align/totals.h"
#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

bool holds_something(const Fingerprint* gradient) { return gradient != nullptr && !is_zero(*gradient); }

// Which backward passes the parameter's final gradient is made of.
struct Makeup {
  bool stale = false;  // one from before this step too
  size_t dropped = 0;  // this step's passes whose share was cleared
  size_t passes = 0;
  ranks::RankList ranks;  // on which it is either
};

Makeup makeup(const Parameter& parameter) {
  const std::vector<Accumulation>& passes = parameter.gradients;
  size_t first = passes.size();
  while (first > 0 && holds_something(passes[first - 1].before)) --first;
  if (first == 0) return {.stale = !passes.empty()};
  const auto cleared = passes | std::views::take(first - 1);
  return {.dropped = static_cast<size_t>(
              std::ranges::count_if(cleared, [](const Accumulation& each) { return holds_something(each.after); })),
          .passes = passes.size()};
}

Makeup makeup(const IndexedStep& step, const Parameter& parameter) {
  const ranks::Spread* spread = step.ranks == nullptr ? nullptr : step.ranks->find(parameter.name);
  if (spread == nullptr) return makeup(parameter);
  Makeup worst;
  for (const ranks::Holder& holder : spread->pieces | std::views::join) {
    const Makeup own = makeup(*holder.parameter);
    if (!own.stale && own.dropped == 0) continue;
    worst = {worst.stale || own.stale, std::max(worst.dropped, own.dropped), std::max(worst.passes, own.passes),
             worst.ranks};
    ranks::unite(worst.ranks, {holder.rank->number});
  }
  return worst;
}

// An optimizer that has its own copy of the weights may take the gradient away within the backward pass.
bool is_updated_unseen(const Parameter& parameter) { return parameter.applied == nullptr && is_moved(parameter); }

// A gradient of pure rounding in one run can be exactly zero in the other.
bool gradients_differ(const Inquiry& inquiry, const ParameterPair& pair) {
  return !pair.gradient || inquiry.gradient_gap(pair, inquiry.loss_factor).error >
                               std::min(0.05, kBackwardGain * (inquiry.forward.error + inquiry.forward.unit));
}

// Whether backward gives the parameter's module the gradient of its output.
bool is_reached(const Inquiry& inquiry, const ParameterPair& pair, bool in_b) {
  const CallPair* host = inquiry.host(pair.a->name);
  return host != nullptr && host->a->name == owner_of(pair.a->name) &&
         !(in_b ? host->b : host->a)->output_gradients.empty();
}

// The innermost module that holds them all; empty if that is the whole model.
std::string_view common_module(const std::vector<const ParameterPair*>& pairs) {
  std::string_view module = owner_of(pairs.front()->a->name);
  const auto holds = [&](const ParameterPair* pair) { return is_below(owner_of(pair->a->name), module); };
  while (!module.empty() && !std::ranges::all_of(pairs, holds)) module = owner_of(module);
  return module;
}

bool judge_missing(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  std::vector<const ParameterPair*> missing;
  for (const ParameterPair& pair : step.parameters) {
    const bool has_a = holds_something(pair.a->gradient());
    if (has_a == holds_something(pair.b->gradient()) || !gradients_differ(inquiry, pair)) continue;
    // The run that has the gradient must use it. With one that is zero, an earlier fault may have shut a ReLU or an
    // expert.
    const Parameter& holder = has_a ? *pair.a : *pair.b;
    const Parameter& other = has_a ? *pair.b : *pair.a;
    const bool used = holder.applied != nullptr || !(has_a ? step.a : step.b).has_optimizer;
    const CallPair* host = inquiry.host(pair.a->name);
    const bool may_be_idle =
        inquiry.faulted ||
        (inquiry.forward.error > 0 && (host == nullptr || host->a->name != owner_of(pair.a->name)) &&
         std::ranges::any_of(step.passes, [](const PassPair& pass) {
           return std::ranges::any_of(pass.calls, [](const CallPair& call) { return selects(call.a->operators); });
         }));
    if (step.parallel() && is_updated_unseen(other)) continue;
    // The rank that is missing may be the one that holds it, runs it or updates it.
    if (step.lacks_ranks() &&
        (other.applied == nullptr || other.weight().statistics.count == 0 || !is_reached(inquiry, pair, has_a)))
      continue;
    // An optimizer that runs inside backward leaves no gradient behind.
    if (used && !holds_something(other.applied_gradient()) && (!may_be_idle || !other.trainable()))
      missing.push_back(&pair);
  }
  if (missing.empty()) return false;
  // The last in the model's order is the nearest to where the gradient stops.
  const ParameterPair& pair = *missing.back();
  const bool in_b = !holds_something(pair.b->gradient());
  const Parameter& lacking = in_b ? *pair.b : *pair.a;
  Finding finding = inquiry.finding("grad.missing", Phase::backward, pair.a->name);
  finding.count = static_cast<int64_t>(missing.size());
  finding.run = side(in_b);
  finding.summary = fmt::format("{} has a gradient for it and {} has {}.", letter(!in_b), letter(in_b),
                                lacking.gradient() == nullptr ? "none" : "one of zeros");
  if (const std::string_view module = common_module(missing); missing.size() > 2 && !module.empty())
    finding.summary += fmt::format(" All of them are in {}.", module);
  finding.evidence = {{"requires_grad_a", pair.a->trainable()}, {"requires_grad_b", pair.b->trainable()}};
  const ranks::Ranks* job = (in_b ? step.b : step.a).ranks;
  for (const ParameterPair* each : job != nullptr ? missing : decltype(missing)())
    ranks::unite(finding.ranks, job->holding((in_b ? each->b : each->a)->name));
  const bool reached =
      std::ranges::any_of(missing, [&](const ParameterPair* each) { return is_reached(inquiry, *each, in_b); });
  if (!lacking.trainable()) {
    finding.summary += fmt::format(" It is frozen in {}.", letter(in_b));
    finding.fix = fmt::format("set requires_grad={} on it in b.", in_b ? "True" : "False");
  } else if (job != nullptr && job->world_size > 1 && reached) {
    finding.summary += " Backward does reach its module.";
    finding.fix =
        "check that the reduced gradient is attached to the sharded parameter, that the last backward pass "
        "synchronises, and that nothing clears it before the update.";
  } else if (job != nullptr && job->stages > 1) {
    finding.fix = "check that the next stage sends its input's gradient back, and that this one runs backward from it.";
  } else if (lacking.gradient() == nullptr) {
    finding.fix =
        "look just after this module for detach(), .data, no_grad, a new tensor made from its output, or a reentrant "
        "checkpoint whose inputs need no gradient.";
  } else {
    finding.fix =
        "look just after this module for an operator with no slope (round, sign, argmax), a factor of zero, or "
        "underflow in float16.";
  }
  inquiry.ledger.add(finding, "", lacking.trainable() ? inquiry.basis() : Ledger::Basis::firm);
  return true;
}

bool judge_cleared(Inquiry& inquiry) {
  std::vector<const ParameterPair*> cleared;
  for (const ParameterPair& pair : inquiry.step.parameters) {
    const auto lost = [](const Parameter& each) {
      return each.applied != nullptr && holds_something(each.gradient()) && !holds_something(each.applied_gradient());
    };
    if (lost(*pair.a) != lost(*pair.b) && pair.a->applied != nullptr && pair.b->applied != nullptr && pair.gradient)
      cleared.push_back(&pair);
  }
  if (cleared.empty()) return false;
  const bool in_b = !holds_something(cleared.front()->b->applied_gradient());
  Finding finding = inquiry.finding("grad.missing", Phase::update, cleared.front()->a->name);
  finding.count = static_cast<int64_t>(cleared.size());
  finding.run = side(in_b);
  finding.summary =
      fmt::format("Backward gives it a gradient, and {} clears that before the optimizer sees it.", letter(in_b));
  finding.fix = "call zero_grad() after step(), or before backward(), and not between them.";
  inquiry.ledger.add(finding);
  return true;
}

bool judge_makeup(Inquiry& inquiry) {
  bool found = false;
  for (const ParameterPair& pair : inquiry.step.parameters) {
    if (!pair.gradient || !inquiry.gradient_counts(pair) || !gradients_differ(inquiry, pair)) continue;
    const Makeup a = makeup(inquiry.step.a, *pair.a);
    const Makeup b = makeup(inquiry.step.b, *pair.b);
    Finding finding = inquiry.finding("grad.stale", Phase::backward, pair.a->name);
    // What piles up in a parameter that no optimizer holds is never used.
    const bool used =
        (b.stale ? pair.b : pair.a)->applied != nullptr || !(b.stale ? inquiry.step.b : inquiry.step.a).has_optimizer;
    if (a.stale != b.stale && used) {
      finding.run = side(b.stale);
      finding.ranks = (b.stale ? b : a).ranks;
      finding.summary = fmt::format(
          "In {} the gradient is not empty when the step's first backward pass begins, so an earlier one is added in.",
          letter(b.stale));
      finding.fix =
          "call zero_grad() once in each step, before its first backward(), on an optimizer or a model that holds this "
          "parameter.";
    } else if (a.dropped != b.dropped) {
      const bool in_b = b.dropped > a.dropped;
      finding.ranks = (in_b ? b : a).ranks;
      finding.cause = "grad.lost";
      finding.run = side(in_b);
      finding.summary =
          fmt::format("{} clears the gradient within the step, and loses the share of {} of {} backward passes.",
                      letter(in_b), std::max(a.dropped, b.dropped), (in_b ? b : a).passes);
      finding.fix = "call zero_grad() once for each optimizer step, outside the loop over micro-batches.";
    } else {
      continue;
    }
    inquiry.ledger.add(finding);
    found = true;
  }
  return found;
}

}  // namespace

void judge_unreached(Inquiry& inquiry) {
  if (!inquiry.step.complete() || inquiry.step.a.backward_passes == 0 || inquiry.step.b.backward_passes == 0) return;
  int64_t unreached_a = 0;
  int64_t unreached_b = 0;
  for (const PassPair& pass : inquiry.step.passes) {
    const auto unreached = [](const std::vector<const MicroBatch*>& list) {
      return std::ranges::count(list, false, &MicroBatch::reached_by_backward);
    };
    if (unreached(pass.a) == 0) unreached_b += unreached(pass.b);
    if (unreached(pass.b) == 0) unreached_a += unreached(pass.a);
  }
  if (unreached_a == unreached_b || inquiry.leaves_no_mark(1)) return;
  const bool in_b = unreached_b > unreached_a;
  Finding finding = inquiry.finding("grad.lost", Phase::backward);
  finding.run = side(in_b);
  finding.summary = fmt::format("In {}, backward never reaches {} of the step's micro-batches.", letter(in_b),
                                std::max(unreached_a, unreached_b));
  finding.fix = "call backward() for each micro-batch, or add up their losses without .item() or detach().";
  inquiry.ledger.add(finding);
  inquiry.faulted = true;
}

void judge_accumulation(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  if (!step.complete() || step.hides_gradients() || step.a.backward_passes + step.b.backward_passes == 0) return;
  // A run that never updates is one long step, which the rule for updates explains.
  if (reaches_update(step.a) != reaches_update(step.b) && step.a.backward_passes != step.b.backward_passes) return;
  const bool structure = judge_missing(inquiry);
  const bool handling = judge_cleared(inquiry) || judge_makeup(inquiry);
  inquiry.faulted |= structure || handling;
}

}  // namespace traindiff
