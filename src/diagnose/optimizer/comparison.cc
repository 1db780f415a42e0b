#include "diagnose/optimizer/comparison.h"

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "diagnose/measure/step.h"
#include "diagnose/optimizer/differences.h"

namespace traindiff::optimizer {
namespace {

// In units of the noise. A shift of half a rounding changes the bits of many weights.
constexpr double kLeastEffect = 0.5;
// Where the runs had the same bits until the update and no longer do, the probes need only hint at the reason.
constexpr double kLeastHint = 0.05;

// In 16 bits a replay proves nothing, so the optimizer is taken at its word.
std::optional<Formula> verified_formula(const Parameter& parameter, const std::optional<Update>& update) {
  if (parameter.group == nullptr || !update) return std::nullopt;
  const auto formula = declared_formula(*parameter.group);
  return formula && (update->coarse || follows(*formula, *update)) ? formula : std::nullopt;
}

bool changes_value(const Difference& difference, const ParameterPair& pair) {
  if (difference.changes_state) return true;
  if (pair.updated->same_bits) return false;
  const bool same_inputs = pair.weight.same_bits && pair.applied && pair.applied->same_bits;
  return difference.effect.size > (same_inputs && pair.updated->unit > kFloat32Unit ? kLeastHint : kLeastEffect);
}

// Weights that `record --reload-weights` has made equal again say nothing about the update before.
bool was_fed(const ParameterPair& pair) {
  return pair.a->start->attributes.contains("@fed") || pair.b->start->attributes.contains("@fed");
}

// A value that a's other parameters don't have must not be set for all of b's. Rates have a sentence of their own.
void confine_fix(const StepPair& step, Finding& finding) {
  const std::string key = text(finding.evidence, "setting").value_or("");
  const auto has_other = [&](const ParameterPair& pair) {
    const std::optional<double> own = pair.a->group != nullptr ? number(pair.a->group->attributes, key) : std::nullopt;
    return own && differ(*own, number(finding.evidence, "a").value_or(*own));
  };
  if (key != "lr" && finding.fix.as<action::SetOptimizerSetting>() != nullptr &&
      std::ranges::any_of(step.parameters, has_other))
    finding.fix += " Do that only for these parameters, in a group of their own: a's others have another value.";
}

}  // namespace

void Comparison::measure(const StepMeasurements& m) {
  const StepPair& step = m.step;
  for (const ParameterPair& pair : step.parameters) {
    if (was_fed(pair)) continue;
    for (auto& [cause, suspicion] : pending_) suspicion.see_next(pair);
    effective_.see_next(pair);
  }
  settle(step.detailed());
  groups_.judge(step, pending_);
  if (!step.detailed() || step.a.skipped != step.b.skipped) effective_.close_all();
  if (!step.detailed()) continuity_.forget();
  if (!step.complete()) return;
  std::vector<Finding> idle;
  for (const ParameterPair& pair : step.parameters) measure_parameter(m, pair, idle);
  // A bias that is still zero does not decay yet, and needs the fix as much as the others do.
  for (const Finding& each : idle) {
    const auto known = pending_.find(each.cause);
    if (known != pending_.end() && known->second.finding.evidence == each.evidence)
      known->second.add(each.where.value_or(""), {}, {});
  }
  for (auto& [cause, suspicion] : pending_) confine_fix(step, suspicion.finding);
}

void Comparison::measure_parameter(const StepMeasurements& m, const ParameterPair& pair, std::vector<Finding>& idle) {
  const StepPair& step = m.step;
  if (continuity_.judge(m, pair, pending_)) effective_.close(pair.a->name);
  if (step.a.skipped || step.b.skipped || !pair.updated) return;

  const std::array updates{read_update(*pair.a, step.a), read_update(*pair.b, step.b)};
  const std::array formulas{verified_formula(*pair.a, updates[0]), verified_formula(*pair.b, updates[1])};
  effective_.add(step.index, pair, updates, formulas);
  if (!formulas[0] || !formulas[1]) {
    const auto is_own = [&](const UpdateDifference& each) { return each.pair == &pair && !each.is_16_bit_rounding; };
    compare_by_name(pair, step.index, std::ranges::any_of(m.updates, is_own), by_name_);
    if (updates[0] && updates[1]) averages_.add(step.index, pair, *updates[0], *updates[1]);
    return;
  }

  const Account a{*formulas[0], *updates[0], updates[0]->moments, class_of(*pair.a->group)};
  const Account b{*formulas[1], *updates[1], updates[1]->moments, class_of(*pair.b->group)};
  const std::vector<Difference> list = differences(a, b, kSameSetting);
  for (const Difference& difference : list) {
    if (findings_.contains(difference.cause())) continue;
    Finding finding = update_finding(difference.cause(), step.index, pair.a->name);
    describe(list, a, b, finding);
    if (changes_value(difference, pair)) {
      suspect(pending_, std::move(finding)).add(pair.a->name, difference.effect, observed_shift(pair));
    } else {
      idle.push_back(finding);
      finding.summary += " That changed no value.";
      notes_.try_emplace(difference.cause(), std::move(finding));
    }
  }
}

void Comparison::settle(bool saw_next_weights) {
  for (auto& [cause, suspicion] : std::exchange(pending_, {})) {
    // Drift soon hides that the weights still agree, so what was made up for once needs proof from then on.
    if (excused_.contains(cause) && !(saw_next_weights && suspicion.confirmed())) continue;
    if (!suspicion.refuted()) {
      findings_.try_emplace(cause, std::move(suspicion.finding));
      continue;
    }
    excused_.insert(cause);
    suspicion.finding.summary += " The weights do not part as that would make them, so the script makes up for it.";
    suspicion.finding.fix.clear();
    notes_.insert_or_assign(cause, std::move(suspicion.finding));
  }
  for (auto& [cause, suspicion] : std::exchange(by_name_, {})) {
    if (!excused_.contains(cause)) found_by_name_ |= findings_.try_emplace(cause, std::move(suspicion.finding)).second;
  }
}

OptimizerDifferences Comparison::finish() {
  settle(/*saw_next_weights=*/false);
  if (const auto rate = findings_.find(Cause::optim_lr); rate != findings_.end()) groups_.explain_rate(rate->second);
  std::set<Cause> fitted;
  // A fit could only say again, less surely, what a setting has shown.
  for (Finding& finding : found_by_name_ ? std::vector<Finding>() : effective_.findings()) {
    const auto [known, is_new] = findings_.try_emplace(finding.cause, finding);
    if (is_new) fitted.insert(finding.cause);
    if (!is_new && finding.step < known->second.step) known->second = std::move(finding);
  }
  const auto has = [&](Cause cause) { return findings_.contains(cause); };
  if (auto finding = averages_.finding(); finding && !has(Cause::optim_rule) && !has(Cause::optim_state))
    findings_.try_emplace(finding->cause, std::move(*finding));
  return {std::move(findings_), std::move(fitted), std::move(notes_)};
}

}  // namespace traindiff::optimizer
