// The events of a job's parameters, buffers and optimizers, as one process would have recorded them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "align/ranks/arrangement.h"

namespace traindiff::ranks {

// Fills in `ranks.parameters`, and gives each one's family.
std::vector<const Family*> spread_parameters(const std::vector<Family>& families, const Arrangements& arrangements,
                                             Ranks& ranks);

class ParameterJoiner {
 public:
  // Before the forward passes, and after the backward passes.
  void add_weights(const Ranks& ranks, const std::vector<const Family*>& families, const Arrangements& arrangements,
                   std::vector<Event>& out);
  void add_update(const Ranks& ranks, const std::vector<const Family*>& families, const Arrangements& arrangements,
                  std::vector<Event>& out);

  // `kind` is `buffer` or `updated_buffer`.
  void add_buffers(const Ranks& ranks, const Naming& naming, Kind kind, std::vector<Event>& out);

 private:
  std::set<int64_t> leaders_;                // the ranks whose optimizers stand for all
  std::map<std::string, bool> own_buffers_;  // whether each rank had its own values from the start
};

}  // namespace traindiff::ranks
