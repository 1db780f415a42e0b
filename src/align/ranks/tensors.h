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

// Sorts tensors into sets of copies. They must outlive it.
class Contents {
 public:
  // The place of the tensor's set, in the order in which sets were first met.
  size_t place_of(const Fingerprint& tensor);
  size_t size() const { return firsts_.size(); }

 private:
  struct First {
    const Fingerprint* tensor = nullptr;
    uint64_t hash = 0;
    double cell = 0;              // its first
    std::optional<double> reach;  // how far from that a copy's can be
  };
  std::vector<First> firsts_;
};

// What to make of tensors that have the same place and other values.
enum class Unequal : uint8_t {
  first,  // they should be copies, and the first stands for all
  terms,  // they add up
  loose,  // they are terms or slices, which only the other run can tell: see Fingerprint::pieces
};

// Puts shards in their places. The result is still a shard if some are lacking. Nothing if they don't fit together.
std::optional<Fingerprint> join(const Tensors& tensors, Unequal unequal);

}  // namespace traindiff::ranks
