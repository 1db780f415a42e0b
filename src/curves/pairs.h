// Two curves' values at the steps that both have.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/logs/log.h"

namespace traindiff::curves {

struct Pair {
  int64_t step = 0;  // a's
  double a = 0;
  double b = 0;
  double slack = 0;  // the difference that printing alone can make
  double scale = 0;  // the loss's size near here

  bool is_finite() const;
  // b - a beyond the slack, as a share of the scale; 0 if either is not finite.
  double gap() const;
};
using Pairs = std::vector<Pair>;

// `shift` is added to a's steps to give b's. At most `most`.
Pairs pair_series(const logs::Series& a, const logs::Series& b, int64_t shift = 0, size_t most = SIZE_MAX);

struct Alignment {
  Pairs losses;
  bool is_averaged = false;
  std::vector<std::string> remarks;
};

// Logs count, skip and average their steps in other ways. This takes the reading that fits, and gives both logs one
// numbering: a's, unless only b has its own.
Alignment align(logs::Log& a, logs::Log& b);

// The usual distance between its steps.
int64_t interval_of(const logs::Series& series);

}  // namespace traindiff::curves
