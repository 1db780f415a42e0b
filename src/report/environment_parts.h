// What both views of environments list.
#pragma once

#include <string>
#include <vector>

#include "diagnose/environment/differences.h"
#include "report/environment.h"

namespace traindiff {

// In load order.
std::vector<const Facts::value_type*> ordered_libraries(const Environment& environment);

// For each role, the library that every lookup finds first, or else all that have one for their own users.
std::map<std::string, std::vector<std::string>> servers(const Environment& environment);

struct RankDifference {
  Difference difference;
  std::vector<int64_t> ranks;
};

// Each process of b against the one in the same place in a, or else against a's first.
std::vector<RankDifference> rank_differences(const ProcessEnvironments& a, const ProcessEnvironments& b);

// Settings and variables that changed after the first step.
std::vector<const EnvironmentLog::Change*> later_changes(const EnvironmentLog& log);

}  // namespace traindiff
