// What kind of difference two curves have, from where they part.
#pragma once

#include "curves/pairs.h"
#include "diagnose/report.h"

namespace traindiff::curves {

// Adds a sentence, `kind` and its figures, and a fix where the kind suggests one.
void describe_shape(const Pairs& pairs, size_t from, Finding& finding);

// Adds whether each curve falls.
void describe_convergence(const logs::Log& a, const logs::Log& b, Finding& finding);

}  // namespace traindiff::curves
