// Finds a pipeline by its data: a stage follows the one whose output is its input.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "align/ranks/ranks.h"

namespace traindiff::ranks {

class Stages {
 public:
  // Fills in `passes` and `stages`.
  void link(Ranks& ranks);

 private:
  using Model = std::pair<int64_t, std::string>;  // a rank, and a prefix

  void link_in_order(Ranks& ranks) const;

  std::map<Model, Model> upstream_;  // for steps without detail, which have no outputs
};

}  // namespace traindiff::ranks
