// Finds where in a seed's stream a tensor was drawn, from its probes alone.
#pragma once

#include <cstdint>
#include <optional>

#include "fingerprint/fingerprint.h"
#include "random/draw.h"

namespace traindiff::streams {

struct Origin {
  bool on_gpu = false;
  int64_t position = 0;       // how many numbers the CPU's generator had given before it; the GPU's offset
  int64_t gpu_threads = 0;    // 0 unless the tensor is large enough to tell
  Distribution distribution;  // as fitted to the probes
};

struct Search {
  uint64_t seed = 0;
  int64_t model_elements = 0;  // decides how far to look
  int64_t gpu_threads = 0;     // of the run's GPU; 0 to try every known model
};

// For PyTorch's uniform and normal draws, times any positive factor. Nothing for fewer than 8 values, for a tensor that
// ends past kFarthestPosition on the CPU, or for float64 on the CPU.
std::optional<Origin> find_origin(const Fingerprint& tensor, const Search& search);

// The search holds 4 bytes for each.
inline constexpr int64_t kFarthestPosition = int64_t{1} << 25;

}  // namespace traindiff::streams
