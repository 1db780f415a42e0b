#include "diagnose/measure/accumulation.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::grad_missing {
namespace {

constexpr std::string_view kExplanation = R"(
A parameter has a gradient in one run, and none or one of zeros in the other.

It is frozen, or the graph is cut just after it by `detach`, `no_grad` or a reentrant checkpoint. In a parallel run, the
reduced gradient may never be attached to the sharded parameter, or a stage may not send its input's gradient back.
)";

// An optimizer that has its own copy of the weights may take the gradient away within the backward pass.
bool is_updated_unseen(const Parameter& parameter) { return parameter.applied == nullptr && parameter.is_moved(); }

// Whether backward gives the parameter's module the gradient of its output.
bool is_reached(const StepMeasurements& m, const ParameterPair& pair, bool in_b) {
  const CallPair* host = m.gradients.host(pair.a->name);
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

std::vector<const ParameterPair*> without_gradient(const StepMeasurements& m) {
  const StepPair& step = m.step;
  std::vector<const ParameterPair*> missing;
  for (const ParameterPair& pair : step.parameters) {
    const bool has_a = holds_something(pair.a->gradient());
    if (has_a == holds_something(pair.b->gradient()) || !gradients_differ(m, pair)) continue;
    // The run that has the gradient must use it. With one that is zero, an earlier fault may have shut a ReLU or an
    // expert.
    const Parameter& holder = has_a ? *pair.a : *pair.b;
    const Parameter& other = has_a ? *pair.b : *pair.a;
    const bool used = holder.applied != nullptr || !(has_a ? step.a : step.b).has_optimizer;
    const CallPair* host = m.gradients.host(pair.a->name);
    const bool may_be_idle =
        m.parted_before(Stage::accumulation) ||
        (m.forward.error > 0 && (host == nullptr || host->a->name != owner_of(pair.a->name)) &&
         std::ranges::any_of(step.passes, [](const PassPair& pass) {
           return std::ranges::any_of(pass.calls, [](const CallPair& call) { return selects(call.a->operators); });
         }));
    if (step.parallel() && is_updated_unseen(other)) continue;
    // The rank that is missing may be the one that holds it, runs it or updates it.
    if (step.lacks_ranks() &&
        (other.applied == nullptr || other.weight().statistics.count == 0 || !is_reached(m, pair, has_a)))
      continue;
    // An optimizer that runs inside backward leaves no gradient behind.
    if (used && !holds_something(other.applied_gradient()) && (!may_be_idle || !other.trainable()))
      missing.push_back(&pair);
  }
  return missing;
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  const StepPair& step = m.step;
  if (!can_compare_accumulation(step)) return;
  const std::vector<const ParameterPair*> missing = without_gradient(m);
  if (missing.empty()) return;

  // The last in the model's order is the nearest to where the gradient stops.
  const ParameterPair& pair = *missing.back();
  const bool in_b = !holds_something(pair.b->gradient());
  const Parameter& lacking = in_b ? *pair.b : *pair.a;
  Finding finding = m.finding(Cause::grad_missing, Phase::backward, pair.a->name);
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
      std::ranges::any_of(missing, [&](const ParameterPair* each) { return is_reached(m, *each, in_b); });
  if (!lacking.trainable()) {
    finding.summary += fmt::format(" It is frozen in {}.", letter(in_b));
    finding.fix = Fix("set ") + (in_b ? Term::unfreeze : Term::freeze) + " on it in b.";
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
  out.fault(finding, {.effect_of = lacking.trainable() ? m.effect_of() : EffectOf::nothing});
}

}  // namespace

Rule rule() { return {Cause::grad_missing, kExplanation, diff_step}; }

}  // namespace traindiff::rules::grad_missing
