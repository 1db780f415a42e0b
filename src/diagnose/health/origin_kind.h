// Says which kind of NaN or Inf an origin made, and what to change.
#pragma once

#include "diagnose/health/origin.h"

namespace traindiff::health {

// A `nonfinite.origin` with no step and no ranks. `modules_seen` is false at --level step.
Finding describe_origin(const Origin& origin, const IndexedStep& step, bool modules_seen);

}  // namespace traindiff::health
