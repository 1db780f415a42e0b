// The numbers that a training log would show for a step. Brief steps have them too.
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

// In bytes, at the step's end. 0 where it is not known.
struct Memory {
  double host = 0;
  double device = 0;
  double device_peak = 0;  // so far
  double reserved = 0;     // by the device's allocator

  void raise_to(const Memory& other);
};
Memory memory_of(const Step& step);

}  // namespace traindiff
