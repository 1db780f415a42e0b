// A measured floor: how far a harmless twin of run a is from it, tensor by tensor.
#pragma once

#include "align/step_pair.h"

namespace traindiff {

// Sets Gap::noise in `step` from `twin`, which pairs the same step of a with the twin's.
void add_noise_floor(StepPair& step, const StepPair& twin);

}  // namespace traindiff
