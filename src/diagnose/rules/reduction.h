// Why the gradients that two differently laid out runs give their optimizers differ, when backward itself agreed.
#pragma once

#include <vector>

#include "diagnose/inquiry.h"

namespace traindiff {

struct GradientFault {
  const ParameterPair* pair = nullptr;
  Gap gap;
  Incoming incoming;
};

// A float32 norm of many values is inexact, so two runs clip by slightly other factors. This is b's over a's.
double clipping_slack(const Inquiry& inquiry);

// grad.scale, grad.clip, grad.lost and grad.unsynced. Says whether one of them explains the faults.
bool explain_reduction(Inquiry& inquiry, const std::vector<GradientFault>& faults);

}  // namespace traindiff
