// The findings of several comparisons of one pair, with each cause once.
#pragma once

#include <vector>

#include "cli/investigate_runs.h"
#include "diagnose/report.h"

namespace traindiff {

// A cause in the set-up makes all later values differ, and so hides other causes until it is pinned.
bool is_set_up(const Finding& finding);

// `pins`, and what takes this finding away if it is a cause in the set-up.
Pins pins_against(const Finding& finding, Pins pins);

// Rewords a finding from the comparison of A with itself.
Finding as_unrepeatable(Finding finding);

struct PinnedFinding {
  Finding finding;
  Pins pins;  // under which it shows
};

// Leaves out those that `causes` has already.
void add_causes(std::vector<PinnedFinding>& causes, const std::vector<Finding>& findings, const Pins& pins);

// Without the findings that name no cause, if another can account for them.
std::vector<Finding> without_effects(const std::vector<PinnedFinding>& causes);

}  // namespace traindiff
