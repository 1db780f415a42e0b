#include "diagnose/optimizer/groups.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "diagnose/optimizer/declared.h"
#include "diagnose/optimizer/settings.h"
#include "finding/words.h"

namespace traindiff::optimizer {
namespace {

const Event* find_group(const std::vector<const Event*>& groups, const std::string& wanted) {
  const auto found = std::ranges::find_if(groups, [&](const Event* group) { return label_of(*group) == wanted; });
  return found == groups.end() ? nullptr : *found;
}

// "betas[1]"
std::string indexed(const std::string& key) {
  const size_t dot = key.find('.');
  return dot == std::string::npos ? key : fmt::format("{}[{}]", key.substr(0, dot), key.substr(dot + 1));
}

Cause cause_or_rule(const std::string& key) { return cause_of(key).value_or(Cause::optim_rule); }

// `keys` are a's, and have one cause.
Finding setting_finding(const Event& a, const Event& b, const std::vector<std::string>& keys, int64_t step,
                        std::string_view parameter) {
  Finding finding = update_finding(cause_or_rule(keys.front()), step, parameter);
  const auto spelled = [](const Value& value) {
    return std::holds_alternative<double>(value) ? setting_text(value) : literal_text(value);
  };
  std::vector<std::string> sentences;
  std::vector<std::string> steps;
  for (const std::string& key : keys) {
    const std::string name = indexed(key_in(b.attributes, key));
    const Value& in_a = a.attributes.at(key);
    const Value& in_b = b.attributes.at(key_in(b.attributes, key));
    sentences.push_back(fmt::format("b's {} uses {} {} and a's {}.", class_of(b), key == "lr" ? "learning rate" : name,
                                    spelled(in_b), spelled(in_a)));
    steps.push_back(is_withheld_value(in_a) ? fmt::format("give b the same {} as a", name)
                                            : fmt::format("set {}={} in b", name, spelled(in_a)));
    finding.evidence.insert({{"setting", name}, {"a", in_a}, {"b", in_b}});
  }
  finding.summary = fmt::format("{}", fmt::join(sentences, " "));
  finding.fix = {fmt::format("{}.", fmt::join(steps, "; ")),
                 is_withheld_value(a.attributes.at(keys.front())) ? Action() : Action(action::SetOptimizerSetting{})};
  return finding;
}

// As a spells them.
std::vector<std::string> differing_keys(const Event& a, const Event& b) {
  const auto is_own = [&](const auto& entry) {
    return !is_bookkeeping(entry.first) && !b.attributes.contains(entry.first);
  };
  std::vector<std::string> keys;
  for (const auto& [key, value] : a.attributes) {
    const auto other = b.attributes.find(key_in(b.attributes, key));
    if (other == b.attributes.end() || other->second == value || is_bookkeeping(key)) continue;
    const auto x = number(a.attributes, key);
    const auto y = number(b.attributes, other->first);
    // One implementation's None stands for a default epsilon, which another may spell out or add elsewhere.
    if ((!x || !y) && cause_of(key) == Cause::optim_eps && std::ranges::any_of(a.attributes, is_own)) continue;
    if (!x || !y || differ(*x, *y)) keys.push_back(key);
  }
  return keys;
}

// If so, groups that seem to differ may only have been matched wrongly.
bool same_in_some_order(const std::vector<const Event*>& a, const std::vector<const Event*>& b,
                        const std::string& key) {
  return std::ranges::is_permutation(a, b, [&](const Event* x, const Event* y) {
    return !differ(number(x->attributes, key).value_or(0), number(y->attributes, key).value_or(0));
  });
}

Side rebuilt_run(const StepPair& step) {
  const bool new_a = step.a.builds_model();
  const bool new_b = step.b.builds_model();
  if (new_a == new_b) return Side::both;
  return new_b ? Side::b : Side::a;
}

}  // namespace

void compare_by_name(const ParameterPair& pair, int64_t step, bool update_differs, Suspicions& suspicions) {
  const Event* a = pair.a->group;
  const Event* b = pair.b->group;
  if (a == nullptr || b == nullptr || class_of(*a) != class_of(*b) || !pair.updated) return;
  const auto moved = [](const Parameter& parameter) { return parameter.updated->hash != parameter.weight().hash; };
  if (pair.updated->same_bits || (!moved(*pair.a) && !moved(*pair.b))) return;
  // Some optimizers keep running values among their settings, which differ as soon as anything else does.
  const bool same_inputs = pair.weight.same_bits && pair.applied && pair.applied->same_bits;
  std::map<Cause, std::vector<std::string>> by_cause;
  for (const std::string& key : differing_keys(*a, *b)) {
    const bool may_run = step > 0 && std::holds_alternative<double>(a->attributes.at(key));
    if (cause_of(key) || (same_inputs && b->attributes.contains(key)) || (update_differs && !may_run))
      by_cause[cause_or_rule(key)].push_back(key);
  }
  for (const auto& [cause, keys] : by_cause)
    suspect(suspicions, setting_finding(*a, *b, keys, step, pair.a->name)).add(pair.a->name, {}, {});
}

void Groups::link(const StepPair& step) {
  for (auto& [labels, link] : links_) link.current = false;
  for (const ParameterPair& pair : step.parameters) {
    if (pair.a->group == nullptr || pair.b->group == nullptr) continue;
    const Labels labels{label_of(*pair.a->group), label_of(*pair.b->group)};
    by_parameter_.insert_or_assign(std::string(pair.a->name), labels);
    Link& link = links_[labels];
    if (!std::exchange(link.current, true)) {
      link.alternating |= !link.parameter.empty() && link.parameter != pair.a->name;
      link.parameter = pair.a->name;
      link.parameters = 0;
    }
    ++link.parameters;
  }
}

void Groups::judge(const StepPair& step, Suspicions& suspicions) {
  const std::vector<const Event*> groups_a = step.a.all(Kind::optimizer);
  const std::vector<const Event*> groups_b = step.b.all(Kind::optimizer);
  if (groups_a.empty() || groups_b.empty()) return;
  const bool replayed = step.detailed() && !step.hides_gradients();
  if (replayed) {
    link(step);
  } else if (links_.empty() && groups_a.size() == 1 && groups_b.size() == 1) {
    links_[{label_of(*groups_a.front()), label_of(*groups_b.front())}] = {.parameters = 1, .current = true};
    if (!step.parameters.empty()) links_.begin()->second.parameter = step.parameters.front().a->name;
  }
  for (auto& [labels, link] : links_) {
    const Event* a = link.current ? find_group(groups_a, labels.first) : nullptr;
    const Event* b = link.current ? find_group(groups_b, labels.second) : nullptr;
    if (a == nullptr || b == nullptr) continue;
    const double rate_a = number(a->attributes, "lr").value_or(0);
    const double rate_b = number(b->attributes, "lr").value_or(0);
    // An optimizer with no rate works one out by itself.
    if (number(a->attributes, "lr") && number(b->attributes, "lr")) link.rates.add(rate_a, rate_b, rebuilt_run(step));
    for (const std::string& key : differing_keys(*a, *b)) {
      if (!cause_of(key) || (key == "lr" && !link.rates.differ(rate_a, rate_b))) continue;
      if (!step.detailed() && link.alternating && same_in_some_order(groups_a, groups_b, key)) continue;
      if (!link.differing.insert(key).second || replayed) continue;
      Finding finding = setting_finding(*a, *b, {key}, step.index, link.parameter);
      finding.count = 0;
      if (link.alternating || link.parameter.empty()) finding.where.reset();
      by_parameter_.insert_or_assign(finding.where.value_or(""), labels);
      Finding& kept = suspect(suspicions, std::move(finding)).finding;
      if (text(kept.evidence, "setting") == key || kept.count == 0) kept.count += link.parameters;
    }
  }
}

void Groups::explain_rate(Finding& finding) const {
  const auto labels = by_parameter_.find(finding.where.value_or(""));
  if (labels == by_parameter_.end() || text(finding.evidence, "setting") != "lr") return;
  links_.at(labels->second).rates.explain(finding);
  if (std::ranges::any_of(links_, [](const auto& entry) { return !entry.second.differing.contains("lr"); })) {
    finding.summary += " Other parameters have the same rate in both runs.";
    finding.fix = "check this parameter's group: " + finding.fix.text();
  }
}

}  // namespace traindiff::optimizer
