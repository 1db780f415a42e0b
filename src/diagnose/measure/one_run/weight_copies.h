// Whether the copies of the weights that an optimizer steps, such as float32 masters or ZeRO's shards, reach the model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "align/indexed_step.h"

namespace traindiff {

// An optimizer has changed it in this step, and it is in no model.
bool is_stepped_copy(const Parameter& parameter);

// Of one model, from its first update with detail.
class WeightCopies {
 public:
  // `step` is joined from its ranks.
  void add(const IndexedStep& step, int64_t index);

  // Those with detail, if the model has had the same weights in all, and the copies have left them by more than the
  // weights' type rounds away; otherwise 0.
  int64_t lost_updates() const { return has_left_ && !is_excluded_ ? updates_ : 0; }
  int64_t first_step() const { return first_step_; }
  double distance() const { return distance_; }  // relative, of the largest copy

 private:
  bool is_excluded_ = false;  // the model has changed, or the optimizer's tensors did not start as its weights
  bool has_left_ = false;
  int64_t updates_ = 0;
  int64_t first_step_ = 0;
  uint64_t weights_ = 0;  // the sum of their hashes
  double distance_ = 0;
  std::string followed_name_;  // the largest copy on the first rank
  std::optional<Fingerprint> followed_;
};

}  // namespace traindiff
