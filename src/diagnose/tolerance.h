// A team's fixed rule, in place of the noise model.
#pragma once

#include <cmath>

namespace traindiff {

struct Tolerance {
  double absolute = 0;
  double relative = 0;

  // As NumPy's allclose, with a as the reference.
  double at(double a) const { return absolute + relative * std::abs(a); }
};

}  // namespace traindiff
