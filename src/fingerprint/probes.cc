#include "fingerprint/probes.h"

#include <algorithm>

#include "fingerprint/elements.h"
#include "fingerprint/keys.h"

namespace traindiff {
namespace {

std::optional<int64_t> locate(const Layout& layout, int64_t position) {
  int64_t offset = 0;
  for (size_t index = layout.axes.size(); index-- > 0;) {
    const Axis& axis = layout.axes[index];
    int64_t held = position % axis.whole - axis.first;
    if (index == 0 && layout.sparse_rows) {
      held = std::ranges::find(*layout.sparse_rows, position) - layout.sparse_rows->begin();
    }
    if (held < 0 || held >= axis.count) return std::nullopt;
    offset += held * axis.stride;
    position /= axis.whole;
  }
  return offset;
}

}  // namespace

// One probe in each of 16 nearly equal stretches: they are distinct and spread over the rows, and the random place
// within a stretch spreads them over the columns.
int64_t probe_position(int64_t elements, int probe) {
  if (elements <= kProbeCount) return probe;
  const int64_t shortest = elements / kProbeCount;
  const int64_t longer = elements % kProbeCount;
  const uint64_t length = shortest + (probe < longer);
  return probe * shortest + std::min<int64_t>(probe, longer) + random_word(Stream::probe, probe) % length;
}

std::vector<std::optional<int64_t>> probe_offsets(const Layout& layout) {
  std::vector<std::optional<int64_t>> offsets(std::min<int64_t>(kProbeCount, layout.whole_count));
  for (int probe = 0; probe < std::ssize(offsets); ++probe) {
    offsets[probe] = locate(layout, probe_position(layout.whole_count, probe));
  }
  return offsets;
}

double read_element(const void* data, DType dtype, int64_t offset) {
  return with_element_type(
      dtype, [&]<typename T>(T) { return static_cast<double>(widen(static_cast<const T*>(data)[offset])); });
}

}  // namespace traindiff
