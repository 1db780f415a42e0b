// The findings of several comparisons of one pair, with each cause once.
#pragma once

#include <vector>

#include "experiments/runner.h"
#include "finding/report.h"

namespace traindiff::experiments {

// Starting weights, data or random numbers.
// Such a cause makes all later values differ, and so hides other causes until the reference's values are fed.
bool is_setup(const Finding& finding);

// Whether a measure of the noise could overturn it.
bool is_near_tolerance(const Finding& finding);

// `feed`, and what takes this finding away if it is a cause in the set-up.
Feed feed_against(const Finding& finding, Feed feed);

// Rewords a finding from the comparison of A with itself.
Finding as_unrepeatable(Finding finding);

struct FedFinding {
  Finding finding;
  Feed feed;  // under which it shows
};

// Leaves out those that `causes` has already.
void add_new_causes(std::vector<FedFinding>& causes, const std::vector<Finding>& findings, const Feed& feed);

// Without the findings that name no cause, if another can account for them.
std::vector<Finding> without_effects(const std::vector<FedFinding>& causes);

}  // namespace traindiff::experiments
