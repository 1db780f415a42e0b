// Whether the learning rate or the gradient norm parts before the loss does.
#pragma once

#include <optional>

#include "curves/pairs.h"
#include "diagnose/report.h"

namespace traindiff::curves {

// optim.lr, at the first step where the printed rates differ.
std::optional<Finding> other_learning_rate(const logs::Log& a, const logs::Log& b, const Pairs& losses);

// The first pair of gradient norms that is far further apart than those before it.
std::optional<Pair> other_gradient_norm(const logs::Log& a, const logs::Log& b);

}  // namespace traindiff::curves
