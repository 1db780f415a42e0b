// Pairs the module calls of paired micro-batches, and the tensors of those calls.
#pragma once

#include "align/names.h"
#include "align/step_pair.h"

namespace traindiff {

// Gradients are measured with each run's loss scale taken out. In a `parallel` run, a tensor of another size may be
// one rank's part of it, and is not compared.
void pair_calls(PassPair& pass, const Names& names, double loss_scale_a, double loss_scale_b, bool parallel);

}  // namespace traindiff
