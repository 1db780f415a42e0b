// The events of a job's forward and backward passes, as one process would have recorded them.
#pragma once

#include <vector>

#include "align/ranks/arrangement.h"

namespace traindiff::ranks {

// Those of each line. `by_sums`: samples are split in either run, so only their sums can tell them apart.
std::vector<std::vector<Event>> join_passes(const Ranks& ranks, const Naming& naming, const Arrangements& arrangements,
                                            bool by_sums);

}  // namespace traindiff::ranks
