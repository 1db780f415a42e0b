// Pairs the module calls of paired micro-batches, and the tensors of those calls.
#pragma once

#include "align/names.h"
#include "align/step_pair.h"

namespace traindiff {

// Gradients are measured with each run's loss scale taken out.
void pair_calls(PassPair& pass, const Names& names, double loss_scale_a, double loss_scale_b);

}  // namespace traindiff
