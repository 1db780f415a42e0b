// What in one environment can make results depend on the order of imports.
#pragma once

#include <string>
#include <vector>

#include "trace/environment_log.h"

namespace traindiff {

struct Conflict {
  std::string kind;  // shadowed, copies, openmp, or floating_point
  std::string summary;
  std::vector<std::string> paths;
};

std::vector<Conflict> conflicts_in(const Environment& environment);

}  // namespace traindiff
