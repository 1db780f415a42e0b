// The words for what compiler_stages.cc has found.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "experiments/compiler_switch.h"
#include "finding/report.h"

namespace traindiff::experiments {

struct Stage {
  std::string_view backend;
  std::string_view id;  // in a finding's evidence
  std::string_view title;
};

// Each back end does all that the one before it does, and more.
inline constexpr auto kStages = std::to_array<Stage>(
    {{"eager", "dynamo", "TorchDynamo's tracing"},
     {"aot_eager", "aot_autograd", "AOTAutograd"},
     {"aot_eager_decomp_partition", "decompositions", "Inductor's decompositions and partitioning"},
     {"inductor", "inductor", "Inductor"}});
inline constexpr Stage kOtherBackend{"", "backend", "its own back end"};

inline constexpr std::string_view kGraphCache = "fx_graph_cache";  // a setting of Inductor's

struct StageResult {
  Side run = Side::b;
  Finding seen;                     // the first finding of that stage against the uncompiled run
  Stage stage;                      // the first that parts from it
  std::optional<Stage> last_good;   // the last before it that agrees
  bool follows_last_good = true;    // no stage between the two is open
  std::set<CompilerSwitch> remedy;  // with these the script's own back end agrees
  bool exact = false;
};

Finding stage_finding(const StageResult& result);
// For a run that agrees with its uncompiled self once Inductor falls back to PyTorch's random numbers.
Finding random_numbers_finding(Side run, const Finding& seen);

// For a line of progress.
std::string describe(const std::set<CompilerSwitch>& switches);

}  // namespace traindiff::experiments
