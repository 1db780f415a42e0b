// One fingerprint from those that several ranks took of one tensor.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "fingerprint/fingerprint.h"

namespace traindiff::ranks {

using Tensors = std::vector<const Fingerprint*>;

// Whether the two are one tensor, but for the rounding of kernels that do not repeat their bits.
bool are_copies(const Fingerprint& a, const Fingerprint& b);

// What to make of tensors that have the same place and other values.
enum class Unequal : uint8_t {
  first,  // they should be copies, and the first stands for all
  terms,  // they add up
  loose,  // they are terms or slices, which only the other run can tell: see Fingerprint::pieces
};

// Puts shards in their places. The result is still a shard if some are lacking. Nothing if they don't fit together.
std::optional<Fingerprint> join(const Tensors& tensors, Unequal unequal);

}  // namespace traindiff::ranks
