// Where two loss curves part by more than rounding, or than other seeds, explain.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "curves/pairs.h"

namespace traindiff::curves {

// How far the curves stay close enough for a fault to show.
struct Judged {
  size_t end = 0;  // of the pairs
  double resolution = 0;
  double largest_gap = 0;  // in all of them
};

struct Parting {
  std::optional<size_t> at;
  Judged judged;
  std::optional<size_t> doubtful_from;  // they drift further or sooner than rounding usually does
};

Parting part_from_rounding(const Pairs& pairs);

// Each of `others` is a against a run of a's with another seed.
Parting part_from_seeds(const Pairs& pairs, const std::vector<Pairs>& others);

// b's typical change from one value to the next, over a's.
double jitter_ratio(std::span<const Pair> pairs);

}  // namespace traindiff::curves
