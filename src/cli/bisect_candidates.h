// The differences between two runs that a trial can take back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bisect_trials.h"
#include "diagnose/environment/differences.h"

namespace traindiff {

struct Candidate {
  Change undoing;
  std::optional<Difference> difference;  // none for a feature, which is turned off in both runs
  std::string users;                     // of a feature: "a", "b" or "both runs"

  std::string name() const { return undoing.name; }
};

// Variables and the order of imports, which act before the script does. `again` is from a second run of a.
std::vector<Candidate> start_up_candidates(const Observed& a, const environment::VariableValues& again,
                                           const Observed& b);
std::vector<Candidate> setting_candidates(const Observed& a, const Observed& b);
std::vector<Candidate> feature_candidates(const Observed& a, const Observed& b);

// A finding with the candidate's cause, evidence and fix, and a summary that says what it is.
Finding introduce(const Candidate& candidate);

}  // namespace traindiff
