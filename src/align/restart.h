// Finds the step of an earlier attempt from which a restarted job went on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "align/run.h"

namespace traindiff {

struct RestartedRank {
  std::vector<RunPart> earlier;
  std::filesystem::path later;
};

// The step at whose start every rank had the weights that it started with again, if there is one.
std::optional<int64_t> find_resumed_step(const std::vector<RestartedRank>& ranks);

}  // namespace traindiff
