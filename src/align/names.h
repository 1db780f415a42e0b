// Which of b's parameters and modules is which of a's.
#pragma once

#include <map>
#include <string>

#include "align/fusions.h"
#include "align/indexed_step.h"
#include "align/name_map.h"

namespace traindiff {

struct Names {
  struct Partner {
    std::string name;  // b's
    bool transposed = false;
  };
  std::map<std::string, Partner, std::less<>> parameters;  // by a's name; buffers too
  std::map<std::string, std::string, std::less<>>
      modules;  // a's name by b's, for those that hold parameters or are mapped
  std::vector<Fusion> fusions;
  bool renamed = false;  // some pair has two names
};

// By the user's map, then by name, then by content, then by shape and the order of calls.
Names pair_names(const IndexedStep& a, const IndexedStep& b, const NameMap& map);

}  // namespace traindiff
