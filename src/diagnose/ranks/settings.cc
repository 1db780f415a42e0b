#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "diagnose/optimizer/declared.h"
#include "diagnose/optimizer/settings.h"
#include "diagnose/ranks/rank_rules.h"

namespace traindiff {

void RankSettingsRule::judge(const IndexedStep& step, std::vector<Finding>& findings) {
  if (step.step().detailed) links_.clear();
  std::unordered_map<const Event*, const Event*> linked_to;  // most parameters link the same two groups
  for (const ranks::Spread& spread : step.ranks->parameters) {
    const ranks::Holder* first = nullptr;
    for (const ranks::Holder& holder : spread.pieces | std::views::join) {
      const Event* group = holder.parameter->group;
      if (group == nullptr) continue;
      if (first == nullptr) {
        first = &holder;
      } else if (std::exchange(linked_to[group], first->parameter->group) != first->parameter->group) {
        links_.try_emplace({{first->rank->number, optimizer::label_of(*first->parameter->group)},
                            {holder.rank->number, optimizer::label_of(*group)}},
                           spread.name);
      }
    }
  }
  std::map<Group, const Event*> groups;
  for (const ranks::Rank& rank : step.ranks->all) {
    for (const Event* group : rank.step.all(Kind::optimizer))
      groups[{rank.number, optimizer::label_of(*group)}] = group;
  }
  for (const auto& [link, parameter] : links_) {
    const auto first = groups.find(link.first);
    const auto second = groups.find(link.second);
    if (first == groups.end() || second == groups.end()) continue;
    if (first->second->attributes == second->second->attributes) continue;
    for (const auto& [key, value] : first->second->attributes) {
      const auto cause = optimizer::cause_of(key);
      const auto x = number(first->second->attributes, key);
      const auto y = number(second->second->attributes, key);
      if (!cause || !x || !y || !optimizer::differ(*x, *y)) continue;
      add_place(findings, {.cause = std::string(*cause),
                           .phase = Phase::update,
                           .where = parameter,
                           .ranks = {std::min(link.first.first, link.second.first),
                                     std::max(link.first.first, link.second.first)},
                           .summary = fmt::format("Rank {} updates it with {}={:.6g}, and rank {} with {:.6g}.",
                                                  link.first.first, key, *x, link.second.first, *y),
                           .evidence = {{"setting", key}},
                           .fix = key == "lr" ? "step the scheduler on every rank, with the same values."
                                              : "give every rank's optimizer the same settings."});
    }
  }
}

}  // namespace traindiff
