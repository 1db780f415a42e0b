// The weights and buffers that a step starts with, against what the last update left of them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "align/step_pair.h"
#include "finding/report.h"

namespace traindiff {

struct StepMeasurements;

struct WeightDifference {
  enum class Kind : uint8_t {
    start,         // it is seen for the first time
    unused_start,  // the same, and no result of the step depends on it
    slices,        // the same, of slices that could not be put in place and have only their statistics to compare
    changed,       // between two steps
  };
  Kind kind;
  const ParameterPair* pair = nullptr;
  bool is_buffer = false;
  Gap gap;
  double tolerance = 0;
  bool may_be_drift =
      false;  // it is first seen in the middle of the runs, or made from weights that had parted already

  // Of one that was changed:
  double error_before = 0;
  Side changed_in = Side::both;

  std::optional<Side> evaluated_in_training_mode;  // in the step before, by one run only
};

// The error of each module's weights taken together, so that a bias of nearly zero does not count for more than it is.
double worst_module_error(const StepMeasurements& m);

bool has_other_type(const ParameterPair& pair);
bool is_quantised(const ParameterPair& pair);  // in either run

class WeightComparison {
 public:
  // Sets `weights`, `idle` and `weight_error`.
  void measure(StepMeasurements& m);

  // a's names of those that have differed from the start, with no effect.
  const std::set<std::string, std::less<>>& unused() const { return unused_; }

 private:
  struct Last {
    double error = 0;
    uint64_t hash_a = 0;
    uint64_t hash_b = 0;
  };

  void measure_list(StepMeasurements& m, const std::vector<ParameterPair>& pairs, bool buffers);
  void remember(const StepMeasurements& m);

  std::map<std::string, Last, std::less<>> last_;  // as the previous step left each of a's names
  double worst_ = 0;                               // among those
  double worst_trained_ = 0;                       // among those that an update has moved
  bool same_passes_ = true;                        // each run has made as many as the other
  std::set<std::string, std::less<>> unused_;
  bool fresh_ = false;  // a run is at its start or has built a model, so there is no drift to allow for
  bool started_ = false;
  std::optional<Side> evaluated_in_training_mode_;
};

}  // namespace traindiff
