// Made-up fingerprints for tensors that are too large to compute. Equal keys give equal values on every rank.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "fingerprint/fingerprint.h"

namespace traindiff::bench {

uint64_t key_of(std::initializer_list<int64_t> parts, uint64_t seed = 0);

struct Place {
  Shape shape;
  std::optional<Shard> shard;

  // The part with this index, of `parts` equal ones along `axis`.
  Place cut(size_t axis, int64_t index, int64_t parts) const;
};

struct Values {
  uint64_t key = 0;
  double size = 1;   // the root mean square
  double error = 0;  // relative, from the values that the same key gives without any
};

Fingerprint made_up(const Values& values, const Place& place, Role role, DType dtype);
Fingerprint ones(const Place& place);
Fingerprint scalar(double value, Role role);

// A shard of a parameter under AdamW. Its probes follow the formula, and its grid moves as far as theirs would.
class Trained {
 public:
  static constexpr double kRate = 1e-4;
  static constexpr double kBeta1 = 0.9;
  static constexpr double kBeta2 = 0.999;
  static constexpr double kEpsilon = 1e-8;
  static constexpr double kDecay = 0.01;

  explicit Trained(Fingerprint start);
  void update(const Fingerprint& gradient, double gradient_size);

  Fingerprint weight;
  Fingerprint mean;     // probes alone
  Fingerprint squares;  // the same
  int64_t steps = 0;
};

Fingerprint probes_of(const Fingerprint& tensor);

}  // namespace traindiff::bench
