// PyTorch's generator for the CPU: one Mersenne Twister, read in order. See ATen/native/cpu/DistributionTemplates.h.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "random/draw.h"

namespace traindiff::streams {

class TorchCpu {
 public:
  // Only the seed's low 32 bits count.
  explicit TorchCpu(uint64_t seed) : engine_(static_cast<uint32_t>(seed)) {}

  std::vector<double> next(const Draw& draw);

  // A normal draw of at least this many values is made in groups of as many.
  static constexpr int64_t kGroup = 16;

 private:
  template <typename Real>
  Real unit();
  template <typename Real>
  void fill_uniform(const Draw& draw, std::span<double> out);
  template <typename Real>
  void fill_group(const Draw& draw, std::span<double> out);
  double single_normal();

  std::mt19937 engine_;
  std::optional<double> spare_;  // the sine's half of the last pair, which waits for the next small draw
};

// In [0, 1), from one output of the twister.
inline float unit_float(uint32_t word) { return static_cast<float>(word & 0xFFFFFF) * 0x1p-24F; }

}  // namespace traindiff::streams
