#include "diagnose/rules/forward_finding.h"

#include "diagnose/rules/token_finding.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "diagnose/measure/operations.h"
#include "diagnose/rank_places.h"
#include "diagnose/wording.h"
#include "finding/words.h"

namespace traindiff::rules {

std::string group_of(const StepMeasurements& m, const Call& maker) {
  const auto is_of_class = [&](const ForwardDifference& each) {
    return each.maker() != nullptr && each.maker()->a->class_name() == maker.class_name();
  };
  // Each of a few modules may have a fault of its own. More of them have one between them.
  constexpr ptrdiff_t kMostListed = 4;
  const bool are_listed = m.has_same_inputs && std::ranges::count_if(m.activations, is_of_class) <= kMostListed;
  return are_listed ? std::string(maker.name) : maker.class_name();
}

Finding observe(const StepMeasurements& m, const ForwardDifference& difference) {
  const Place& place = difference.place;
  const Incoming& incoming = difference.incoming;
  const Gap& gap = place.gap();
  Finding finding = m.finding(gap.fit == Gap::Fit::shape ? Cause::model_structure : Cause::model_forward,
                              Phase::forward, place.maker_name());
  const std::string differs = difference_text(*place.tensors, is_pure_factor(gap, incoming));
  const std::string before = difference.before.plural_with(incoming.error);
  if (m.has_same_inputs && place.maker != nullptr) {
    finding.summary = fmt::format("With a's values fed to every module, {} {} after the code of {}.",
                                  tensor_text(place), differs, module_text(*place.maker->a));
  } else if (!place.span.empty()) {
    finding.summary = fmt::format("All earlier values {}. Then, after {}, {} {}.", before, span_text(place.span),
                                  tensor_text(place), differs);
  } else if (place.is_leaf_output()) {
    finding.summary = fmt::format("The inputs and weights of {} {}, and its output {}.", module_text(*place.call->a),
                                  before, differs);
  } else {
    finding.summary =
        fmt::format("All earlier values {}. Then, after {}, {} {}.", before,
                    place.maker == nullptr ? "the script's code" : "the code of " + module_text(*place.maker->a),
                    tensor_text(place), differs);
  }
  if (const auto [a, b] = calls_in_between(m, difference); (a == nullptr) != (b == nullptr))
    finding.summary +=
        fmt::format(" In between, only {} calls {}.", letter(b != nullptr), module_text(b != nullptr ? *b : *a));
  if (gap.measured())
    finding.evidence = {{"error", gap.error}, {"incoming", incoming.error}, {"tolerance", tolerance(incoming, gap)}};
  add_span(place.span, {place.maker, place.is_suspect}, finding);
  return finding;
}

void offer(const StepMeasurements& m, const ForwardDifference& difference, Finding finding, Candidates& out) {
  const Place& place = difference.place;
  const bool is_in_code = finding.phase == Phase::forward;
  if (is_in_code && blame_operation(place, difference.incoming, finding) &&
      finding.fix.as<action::FindOperator>() != nullptr)
    finding.fix = "make b's line compute what a's does.";
  Relations relations{
      .effect_of = EffectOf::this_step, .symptom = &difference, .stage = difference.stage, .time = place.tensors->time};
  if (difference.heals) {
    finding.summary += " The difference does not reach the results.";
    finding.fix.clear();
    relations.group = "heals";
    out.note(std::move(finding), relations);
    return;
  }
  add_tokens(m, finding);
  // One mode, one generator or one type spoils modules of every class.
  const bool is_of_one_class = finding.cause != Cause::model_mode && finding.cause != Cause::rng_stream &&
                               finding.cause != Cause::precision_dtype && is_in_code && place.maker != nullptr;
  if (is_of_one_class) relations.group = group_of(m, *place.maker->a);
  const CallPair* earlier = difference.unconfirmed_tensor ? difference.unconfirmed_tensor->first.maker : nullptr;
  if (is_of_one_class && earlier != nullptr && finding.where == earlier->a->name)
    relations.group = group_of(m, *earlier->a);
  relations.effect_of = m.effect_of();
  // The weights that are compared are one copy's, and the others' may have parted from it.
  if (m.step.parallel()) relations.follows = {Cause::grad_unsynced, Cause::replica_drift};
  // Dropout that is on in one run only moves its generator on.
  if (finding.cause == Cause::rng_stream) relations.follows.push_back(Cause::model_mode);
  if (finding.ranks.empty())
    finding.ranks =
        ranks_apart(m.step, *difference.pass, *place.tensors, place.maker != nullptr ? place.maker->b : nullptr);
  out.fault(std::move(finding), relations);
}

std::function<void(const StepMeasurements&, Candidates&)> for_each_difference(ForwardExplanation explains) {
  return [explains](const StepMeasurements& m, Candidates& out) {
    for (const ForwardDifference& difference : m.activations) {
      Finding finding = observe(m, difference);
      if (explains(m, difference, finding)) offer(m, difference, std::move(finding), out);
    }
  };
}

std::optional<SettingDifference> first_other_setting(const StepMeasurements& m, const ForwardDifference& difference) {
  const CallPair* maker = difference.maker();
  if (maker == nullptr || !m.options.compare_attributes) return std::nullopt;
  const std::vector<SettingDifference> all = differing_settings(*maker->a->attributes, *maker->b->attributes);
  // An attention layer computes head_dim from the argument that is to be changed.
  const bool has_other_heads = std::ranges::count(all, "num_heads", &SettingDifference::key_a) > 0;
  const auto first = std::ranges::find_if(all, [&](const SettingDifference& each) {
    return each.key_a != "momentum" && each.key_a != "inplace" && !(has_other_heads && each.key_a == "head_dim");
  });
  return first == all.end() ? std::nullopt : std::optional(*first);
}

std::pair<const Call*, const Call*> calls_in_between(const StepMeasurements& m, const ForwardDifference& difference) {
  const CallPair* maker = difference.maker();
  // PyTorch's attention calls no module, and the other frameworks' call theirs.
  if (maker != nullptr && (maker->opaque() || (m.crosses_frameworks && maker->a->is_leaf() != maker->b->is_leaf())))
    return {};
  const auto first = [&](bool in_b) {
    const std::vector<const Call*> calls = unpaired_before(*difference.pass, difference.place, in_b);
    return calls.empty() ? nullptr : calls.front();
  };
  return {first(false), first(true)};
}

}  // namespace traindiff::rules
