// Compares two commands over a few steps in detail, as often as it takes to see every cause in those.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "experiments/investigate_findings.h"
#include "experiments/runner.h"

namespace traindiff::experiments {

struct Commands {
  std::string a;
  std::string b;
  DiffOptions options;  // with the same, as a fix names them
};

// The steps from `first` up to, but without, `end`.
struct Window {
  int64_t first = 0;
  int64_t end = 0;
  bool float32 = false;
  bool uncompiled = false;
};

// What all examinations have found so far.
struct Evidence {
  std::vector<FedFinding> causes;
  std::vector<Finding> notes;
  std::map<Side, std::set<CompilerSwitch>> compilers;  // of the runs that call torch.compile
};

struct Examined {
  Report report;  // of the sharpest comparison
  Feed feed;      // that b had in the last
  double seconds_per_step = 0;
};

// Feeds b a's weights, batches or masks for as long as a difference in those hides what comes after. The first
// examination also runs a twice, to see whether it repeats. Throws InputError if a command can't be recorded.
Examined examine(Runner& runner, const Commands& commands, const Window& window, Evidence& evidence);
// By one comparison, with a's weights at every step.
bool shows_fault(Runner& runner, const Commands& commands, const Window& window);

// For lines of progress.
std::string describe(const Feed& feed);
std::string describe(const RunRequest& request);
std::string describe(const Report& report);

}  // namespace traindiff::experiments
