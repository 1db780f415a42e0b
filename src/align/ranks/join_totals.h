// A job's totals from those of its ranks, each of which counts what it holds.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "align/ranks/ranks.h"

namespace traindiff::ranks {

class TotalJoiner {
 public:
  // `out` has the step's other events, up to its update.
  void add(const Ranks& ranks, std::vector<Event>& out);

 private:
  void learn(const Ranks& ranks, const std::vector<Event>& out);
  double norm(const Ranks& ranks, std::string_view name) const;

  std::map<int64_t, double> copies_;  // how many ranks have each rank's plain parameters
  bool norms_add_up_ = false;         // as the last step with detail showed
  bool whole_outputs_ = false;        // one rank's output is the model's
};

}  // namespace traindiff::ranks
