// Which runs to make, and in what order, to find every cause that parts two commands.
#pragma once

#include "cli/investigate_runs.h"
#include "diagnose/report.h"

namespace traindiff {

// Tells its progress on standard error. Throws InputError if either command can't be recorded as it is.
Report investigate(Runs& runs);

}  // namespace traindiff
