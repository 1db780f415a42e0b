// With a rank missing, a run has only some of its samples. Those can still be compared.
#pragma once

#include "trace/event.h"

namespace traindiff::ranks {

// Takes the samples that `partial` lacks out of `step`. If `step` has all its ranks and `partial` has samples that it
// has not, they are left for the comparison to find.
void keep_shared_samples(Step& step, bool is_whole, const Step& partial);

}  // namespace traindiff::ranks
