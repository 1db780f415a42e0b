// Sorts the ranks' passes into the micro-batches of the whole job.
#pragma once

#include <vector>

#include "align/ranks/ranks.h"

namespace traindiff::ranks {

// Passes that began with the same batch are one line.
std::vector<Line> find_lines(const Ranks& ranks);

// The main batch of each line that trains.
std::vector<const Fingerprint*> batches_of(const std::vector<Line>& lines);

// Joins lines that hold parts of the same samples, as context parallelism makes them. A rank can't tell those from
// short samples, so the other run's batches decide. Says whether either run has such parts.
bool join_sequences(std::vector<Line>& lines, const std::vector<const Fingerprint*>& others);

// Keeps replicas apart where the other run trains on their batch as often as they do together.
void keep_repeats(std::vector<Line>& lines, const std::vector<const Fingerprint*>& others);

}  // namespace traindiff::ranks
