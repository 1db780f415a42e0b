// The three numbers that a training log would show for a step. Brief steps have them too.
#pragma once

#include <optional>

#include "trace/event.h"

namespace traindiff {

// The sum over the step's backward passes of the value each started from, with any loss scale taken out.
// Only scalars count: the earlier stages of a pipeline start theirs from activations.
std::optional<double> step_loss(const Step& step);

// Of the step's first parameter group that has one.
std::optional<double> learning_rate(const Step& step);

// Over all parameters, with any loss scale taken out. If the step has several such totals, the last.
std::optional<double> gradient_norm(const Step& step);

}  // namespace traindiff
