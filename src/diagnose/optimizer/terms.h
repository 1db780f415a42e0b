// Names the term in which two updates differ, where no formula is known for them.
#pragma once

#include <optional>

#include "finding/report.h"

namespace traindiff {

struct StepMeasurements;

namespace optimizer {

// One answer for all of `m.updates`: its cause, a sentence and a fix.
std::optional<Finding> differing_term(const StepMeasurements& m);

}  // namespace optimizer
}  // namespace traindiff
