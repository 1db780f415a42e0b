// PyTorch's generator for NVIDIA GPUs, computed on the host. See ATen/native/cuda/DistributionTemplates.h.
//
// Each of a kernel's threads has a Philox stream of its own, and a large tensor gets as many threads as the GPU can
// hold. So its values depend on the GPU's model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "random/draw.h"

namespace traindiff::streams {

struct Gpu {
  std::string_view name;
  int64_t multiprocessors;
  int64_t threads_each;

  int64_t threads() const { return multiprocessors * threads_each; }
};
std::span<const Gpu> known_gpus();

class TorchCuda {
 public:
  // `offset` is what torch.Generator.get_offset gives: a multiple of 4.
  TorchCuda(uint64_t seed, int64_t gpu_threads, uint64_t offset = 0)
      : seed_(seed), gpu_threads_(gpu_threads), offset_(offset) {}

  // One element of the draw that would come next.
  double peek(const Draw& draw, int64_t element) const;
  void skip(const Draw& draw);
  std::vector<double> next(const Draw& draw);

  uint64_t offset() const { return offset_; }

 private:
  int64_t threads_for(const Draw& draw) const;

  uint64_t seed_;
  int64_t gpu_threads_;
  uint64_t offset_;
};

struct Parting {
  size_t draw = 0;
  int64_t element = 0;
};

// The first element that two GPUs take from other places of the stream. Two such can still be equal by chance.
std::optional<Parting> first_parting(std::span<const Draw> draws, int64_t threads_a, int64_t threads_b);

}  // namespace traindiff::streams
