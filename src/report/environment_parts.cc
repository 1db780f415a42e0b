#include "report/environment_parts.h"

#include <algorithm>

#include "align/ranks/ranks.h"

namespace traindiff {

std::vector<const Facts::value_type*> ordered_libraries(const Environment& environment) {
  std::vector<const Facts::value_type*> all;
  for (const auto& entry : environment.section("library")) all.push_back(&entry);
  std::ranges::stable_sort(all, {}, [](const auto* entry) { return number(entry->second, "@order").value_or(0); });
  return all;
}

std::map<std::string, std::vector<std::string>> servers(const Environment& environment) {
  std::map<std::string, std::vector<std::string>> found;
  for (const auto* entry : ordered_libraries(environment)) {
    for (const std::string& role : roles_of(entry->second)) {
      const std::string first = server_of(environment, role);
      if (first.empty() || first == entry->first) found[role].push_back(entry->first);
    }
  }
  return found;
}

std::vector<RankDifference> rank_differences(const ProcessEnvironments& a, const ProcessEnvironments& b) {
  std::vector<RankDifference> all;
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    const ProcessEnvironment& x = a[i < a.size() ? i : 0];
    const ProcessEnvironment& y = b[i < b.size() ? i : 0];
    for (Difference& difference : differences(x.log.at(), y.log.at())) {
      auto known =
          std::ranges::find_if(all, [&](const RankDifference& each) { return each.difference.is_same(difference); });
      if (known == all.end()) known = all.insert(known, {std::move(difference)});
      ranks::unite(known->ranks, {i < b.size() ? y.rank : x.rank});
    }
  }
  std::ranges::stable_sort(all, {}, [](const RankDifference& each) { return each.difference.of; });
  return all;
}

std::vector<const EnvironmentLog::Change*> later_changes(const EnvironmentLog& log) {
  std::vector<const EnvironmentLog::Change*> later;
  for (const EnvironmentLog::Change& change : log.changes()) {
    if (change.step > log.changes().front().step && (change.section == "setting" || change.section == "variable"))
      later.push_back(&change);
  }
  return later;
}

}  // namespace traindiff
