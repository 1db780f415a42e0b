// Parameter groups' settings, compared by name: for optimizers with no known formula, and for steps with no tensors.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "align/step_pair.h"
#include "diagnose/optimizer/schedule.h"
#include "diagnose/optimizer/suspicion.h"

namespace traindiff::optimizer {

// For a parameter whose updates can't be replayed. A setting counts only if the updated weights differ.
// `update_differs` says that they do by more than rounding.
void compare_by_name(const ParameterPair& pair, int64_t step, bool update_differs, Suspicions& suspicions);

// Follows each pair of groups that share a parameter through the steps.
class Groups {
 public:
  // In a step without detail, it suspects the settings that agreed until then.
  void judge(const StepPair& step, Suspicions& suspicions);

  // Completes a finding about the learning rate.
  void explain_rate(Finding& finding) const;

 private:
  struct Link {
    std::string parameter;  // a's name of the first that they share
    int64_t parameters = 0;
    bool current = false;      // in the last detailed step
    bool alternating = false;  // optimizers that take turns have the same label, so `parameter` may be another's
    std::set<std::string, std::less<>> differing;
    Schedules rates;
  };
  using Labels = std::pair<std::string, std::string>;

  void link(const StepPair& step);

  std::map<Labels, Link> links_;
  std::map<std::string, Labels, std::less<>> by_parameter_;
};

}  // namespace traindiff::optimizer
