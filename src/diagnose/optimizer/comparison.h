// How two optimizers differ. Updates are not compared across the runs, because an adaptive optimizer turns a gradient
// that is all rounding into a full step. Each run's formula is read, verified on its own probes, and only then
// compared.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "align/step_pair.h"
#include "diagnose/optimizer/averages.h"
#include "diagnose/optimizer/continuity.h"
#include "diagnose/optimizer/effective.h"
#include "diagnose/optimizer/groups.h"
#include "diagnose/optimizer/suspicion.h"
#include "finding/report.h"

namespace traindiff {

struct StepMeasurements;

// The earliest for each cause, in words.
struct OptimizerDifferences {
  std::map<Cause, Finding> effective;
  std::set<Cause> fitted;  // those of them that no optimizer declares, and a fit to the updates has given
  std::map<Cause, Finding> without_effect;  // it changed no value, or the script makes up for it
};

namespace optimizer {

class Comparison {
 public:
  // For every step, with or without detail, and however far the runs are apart.
  void measure(const StepMeasurements& m);
  OptimizerDifferences finish();

 private:
  // Adds to `idle` what differs for the parameter, and changes none of its values in this step.
  void measure_parameter(const StepMeasurements& m, const ParameterPair& pair, std::vector<Finding>& idle);
  void settle(bool saw_next_weights);

  Groups groups_;
  Continuity continuity_;
  EffectiveRules effective_;
  Averages averages_;
  Suspicions pending_;       // the last step's, which wait for the weights that the next starts with
  Suspicions by_name_;       // the same, from settings whose formula is not known
  std::set<Cause> excused_;  // causes that the script was seen to make up for
  std::map<Cause, Finding> findings_;
  std::map<Cause, Finding> notes_;
  bool found_by_name_ = false;
};

}  // namespace optimizer
}  // namespace traindiff
