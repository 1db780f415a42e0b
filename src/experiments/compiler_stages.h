// Holds a compiled run against its own uncompiled self, to find the stage and the option that bring a difference.
#pragma once

#include <optional>
#include <vector>

#include "experiments/runner.h"

namespace traindiff::experiments {

// A command that calls torch.compile.
struct CompiledRun {
  RunRequest request;            // as it is to be run, but for the compiler's switches
  std::set<CompilerSwitch> has;  // what such a run has reported
};

struct CompilerBlame {
  std::vector<Finding> findings;  // each a compile.stage or an rng.stream
  std::vector<Finding> notes;
  bool is_settled = true;  // every run could be held against its uncompiled self
};

struct BlameOptions {
  bool exact = false;  // any other bit counts, and no option is looked for
  // The pair also parts with compilation off, so what the compiler does to both alike is not what parts them.
  bool has_other_cause = false;
};

// `runs` are those of a and b that compile. A run that fails with a switch of ours gives a note, and no error.
CompilerBlame blame_compiler(Runner& runner, const std::vector<CompiledRun>& runs, const BlameOptions& options);

}  // namespace traindiff::experiments
