// What the runs' data loaders show of why their batches differ.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "align/step_pair.h"
#include "diagnose/report.h"

namespace traindiff {

class Loaders {
 public:
  void read(const StepPair& step);

  // Each makes the finding its own, and says so, if the loaders explain a mismatch at the finding's step.
  bool explain_order(Finding& finding) const;
  bool explain_shared_draws(Finding& finding) const;

 private:
  struct Epoch {
    int64_t step = 0;
    int64_t size = 0;   // of the data set
    std::string first;  // the first few indices, each followed by a space
  };
  struct Run {
    std::vector<Epoch> epochs;
    std::string shared_generator;  // one from which several workers draw the same numbers
  };

  std::array<Run, 2> runs_;
};

}  // namespace traindiff
