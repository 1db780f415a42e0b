// A later stage of a pipeline records its tensors split along either axis. The first stage's batches tell which.
#pragma once

#include <vector>

#include "align/job.h"

namespace traindiff::ranks {

void choose_sample_axes(std::vector<RankStep>& steps);

}  // namespace traindiff::ranks
