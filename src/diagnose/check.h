// One recording in, one Report out.
#pragma once

#include "diagnose/report.h"
#include "trace/recording.h"

namespace traindiff {

// Finds the faults that need no reference. Throws InputError.
Report check(const Recording& recording);

}  // namespace traindiff
