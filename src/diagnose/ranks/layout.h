// What the two jobs' layouts change about the findings of rules that know nothing of ranks.
#pragma once

#include <optional>
#include <vector>

#include "align/step_pair.h"
#include "diagnose/report.h"

namespace traindiff {

class JobLayouts {
 public:
  void learn(const StepPair& step);
  void revise(std::vector<Finding>& findings) const;

  // Gradients differed by a factor, and no update showed whether the script takes it out.
  bool left_factor_open() const { return left_factor_open_; }

 private:
  void revise_rate(Finding& finding) const;

  double ranks_a_ = 1;
  double ranks_b_ = 1;
  std::optional<Side> fed_apart_;  // the run whose ranks share a layer and not a batch
  bool lacks_ranks_ = false;
  bool updates_by_hand_ = false;
  bool left_factor_open_ = false;
};

}  // namespace traindiff
