// `record --trace-nan` takes every step in detail, and writes it in brief unless a NaN or an Inf came of it.
#pragma once

#include <vector>

#include "trace/event.h"

namespace traindiff {

enum class Nonfinite : uint8_t { nothing, gradients, loss_or_weights };
Nonfinite nonfinite_outcome(const std::vector<Event>& events);

// Leaves the events that a brief step has.
void make_brief(std::vector<Event>& events);

}  // namespace traindiff
