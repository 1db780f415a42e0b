// Plain slices put together, from the fingerprints that each rank took on a guess at its place.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "align/ranks/families.h"

namespace traindiff::ranks {

using EventOf = const Event* Parameter::*;

// The labels of the guesses that fit this many slices.
std::vector<std::string> slicings(const Holder& holder, size_t slices);

// One holder for each slice. Nothing unless their guesses of that label make a whole.
std::optional<Fingerprint> join_slices(const std::vector<Holder>& holders, EventOf event, const std::string& label);

// If the slices make `whole` only in another order, the place of each, such as "1, 0".
std::optional<std::string> other_order(const std::vector<Holder>& holders, const std::string& label,
                                       const Fingerprint& whole);

}  // namespace traindiff::ranks
