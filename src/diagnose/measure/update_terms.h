// What two runs' updates of one parameter differ in, read from their grids with no formula: a multiple of the weight, a
// factor, and the direction of the rest.
#pragma once

#include <optional>
#include <span>

#include "align/step_pair.h"

namespace traindiff {

// A measured value, and the standard deviation that a difference with no direction of its own would give it.
struct Estimate {
  double value = 0;
  double deviation = 0;

  // The same, if chance is no explanation of it.
  std::optional<double> sure() const;
};

// Each counts by its precision.
Estimate pooled(std::span<const Estimate> estimates);

struct UpdateTerms {
  Estimate decay;       // the fraction of each weight that b takes off beyond a, given that `factor` is 1
  double in_decay = 0;  // how much of the two updates' distance that is
  // These are of what is left of each update without its part along the weight.
  double factor = 1;  // |b| / |a|
  double turn = 0;    // the distance of the two directions
  Estimate lean;      // its cosine with this step's gradient in b, minus that in a
};

// Nothing without a grid of each tensor in one layout, or if an update is all along the weight.
std::optional<UpdateTerms> update_terms(const ParameterPair& pair);

// Whether the update of float32 weights is some factor times values that bfloat16 holds, as Muon's is.
bool is_updated_in_bfloat16(const Parameter& parameter);

}  // namespace traindiff
