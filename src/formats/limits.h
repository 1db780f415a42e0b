// How large and how deep other programs' files may be. docs/logs.md and docs/checkpoints.md state the same.
#pragma once

#include <cstddef>
#include <cstdint>

namespace traindiff {

inline constexpr size_t kDeepestNesting = 64;
// Of one line, one JSON document, or one index of tensors.
inline constexpr size_t kLargestText = size_t{128} << 20U;
inline constexpr size_t kMostEntries = size_t{1} << 26U;
inline constexpr size_t kMostTensors = size_t{1} << 20U;
inline constexpr size_t kMostAxes = 32;

// Logs pack to a thirtieth at best, and deflate's own limit is about 1,030.
inline constexpr int64_t kLargestPackingRatio = 200;
inline constexpr int64_t kUnpackedFreely = int64_t{64} << 20U;
inline constexpr int64_t kMostUnpackedFromPipe = int64_t{2} << 30U;

constexpr bool is_bomb(int64_t packed, int64_t unpacked) {
  return unpacked > kUnpackedFreely && unpacked / kLargestPackingRatio > packed;
}

}  // namespace traindiff
