// Runs a command with the start-up hook in place, and finds out what came of it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/process.h"

namespace traindiff {

struct RecordedRun {
  std::vector<std::string> command;
  std::filesystem::path folder;
  Variables settings;  // for the recorder
  bool force = false;
  bool verify = false;  // read each file to its end, which also finds the failures of processes on other machines
};

struct Outcome {
  Ending ending;
  std::optional<std::string> problem;  // why the recording is empty or unfinished, and what to do
  std::optional<std::string> refusal;  // why the values of --from did not fit
};

// What makes each Python under a command run the start-up hook, and report to `channel`.
Variables hook_variables(const StatusChannel& channel);

// Throws InputError, and then nothing was run.
Outcome run_recorded(const RecordedRun& run);

}  // namespace traindiff
