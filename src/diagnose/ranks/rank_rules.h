// What one job's ranks show against each other, with no reference. `check` reports it, and `diff` asks it of both runs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "align/ranks/ranks.h"
#include "diagnose/report.h"

namespace traindiff {

// replica.drift.
class DriftRule {
 public:
  void judge_start(const IndexedStep& step, std::vector<Finding>& findings);
  void judge_update(const IndexedStep& step, std::vector<Finding>& findings);

 private:
  void judge_totals(const IndexedStep& step, std::vector<Finding>& findings);

  bool started_ = false;
  std::set<std::string> rounded_;  // parameters whose copies get gradients with other bits, and so part slowly
  std::vector<std::pair<std::string, ranks::RankList>> twins_;  // ranks with the same total under this key
};

// grad.unsynced, grad.missing and grad.scale: a gradient that is not the same for all who should have it.
void judge_copies(const IndexedStep& step, std::vector<Finding>& findings);

// grad.clip. Says whether it found that.
bool judge_local_clipping(const IndexedStep& step, std::vector<Finding>& findings);

// optim.lr and the other settings, where ranks update one parameter with different ones.
class RankSettingsRule {
 public:
  void judge(const IndexedStep& step, std::vector<Finding>& findings);

 private:
  using Group = std::pair<int64_t, std::string>;          // a rank, and its label for a parameter group
  std::map<std::pair<Group, Group>, std::string> links_;  // a parameter that both update
};

// data.duplicate.
class RepeatRule {
 public:
  void judge(const IndexedStep& step, std::vector<Finding>& findings);

 private:
  size_t sharing_ = 0;    // how many ranks work on one batch without repeating each other; 0 if unknown
  bool repeated_ = true;  // in the step before; a sampler pads an epoch's last batch with repeats
};

// rng.shared.
void judge_equal_shards(const IndexedStep& step, std::vector<Finding>& findings);
void judge_shared_draws(const IndexedStep& step, std::vector<Finding>& findings);

class RankRules {
 public:
  // The findings have no step and no run yet, and `where` is the joined step's own name.
  std::vector<Finding> judge(const IndexedStep& step);

 private:
  DriftRule drift_;
  RankSettingsRule settings_;
  RepeatRule repeats_;
  bool started_ = false;
};

// The holders of each of a parameter's shards, or of the whole: those in one list should agree.
std::vector<std::vector<ranks::Holder>> copies_of(const ranks::Spread& spread,
                                                  const Fingerprint* (*tensor)(const Parameter&));

// Counts `finding` as one more place of an earlier one with its cause and phase, or else adds it.
void add_place(std::vector<Finding>& findings, Finding finding);

}  // namespace traindiff
