// nonfinite.origin, and amp.scale for a loss scale that collapses.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "align/job.h"
#include "diagnose/health/signs.h"
#include "diagnose/report.h"

namespace traindiff::health {

class NonfiniteRule {
 public:
  NonfiniteRule(std::string run, Header header) : run_(std::move(run)), header_(std::move(header)) {}

  // `signs` are those of the whole job.
  void add(const std::vector<RankStep>& ranks, const Signs& signs);
  // A live run may yet recover from bad gradients.
  void finish(bool is_live, Report& report);

 private:
  struct Streak {  // of steps with bad gradients, whose update was left out
    Finding origin;
    int64_t first_step = 0;
    int64_t length = 0;
  };

  // Of the ranks that show it first.
  std::optional<Finding> trace(const std::vector<RankStep>& ranks, Phase phase, int64_t step) const;
  void blame_run_up(Finding& finding) const;
  void follow_scaler(const std::vector<RankStep>& ranks, const Signs& signs, bool bad_gradients);

  std::string run_;
  Header header_;
  std::optional<Finding> origin_;
  std::optional<Finding> dropped_;  // the first pass that the script did not train on, with the count of all
  std::optional<Signs> first_;      // of the model's training
  std::deque<Signs> recent_;        // those that were finite
  std::optional<Streak> streak_;
  bool in_streak_ = false;
  int64_t skipped_ = 0;
  int64_t steps_ = 0;
  int64_t applied_in_a_row_ = 0;
  int64_t skips_at_floor_ = 0;
  std::optional<double> scale_;
  double largest_scale_ = 0;
};

}  // namespace traindiff::health
