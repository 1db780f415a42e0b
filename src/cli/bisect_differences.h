// Finds which of two commands' differences part their runs, by taking the others back.
#pragma once

#include <string>

#include "cli/bisect_trials.h"

namespace traindiff {

Report bisect_differences(Trials& trials, const std::string& command_a, const std::string& command_b);

}  // namespace traindiff
