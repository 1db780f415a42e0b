// --noise: the band in which a's other seeds lie. Their spread is pooled over neighbouring windows, since there are
// few.
#include <algorithm>
#include <cmath>

#include "curves/parting.h"

namespace traindiff::curves {
namespace {

constexpr size_t kWindows = 12;
constexpr size_t kShortestWindow = 4;
constexpr size_t kLongestWindow = 1000;
// In standard deviations. One other seed shows the spread less surely than several.
constexpr double kBandWidth = 3;
constexpr double kWiderForOne = 3;
// One value may lie this many times as far out as any of the other seeds' does nearby.
constexpr double kOutlier = 4;
constexpr double kNarrowestBand = 3e-3;

struct Window {
  size_t first = 0;
  size_t end = 0;
  double gap = 0;      // b's mean, from the mean of a and its other seeds
  double squares = 0;  // of the other seeds' mean gaps
  double largest = 0;  // of their single gaps
  int seeds = 0;
};

Window window_of(const Pairs& pairs, size_t first, size_t end, const std::vector<Pairs>& others) {
  Window window{first, end};
  for (size_t i = first; i < end; ++i) window.gap += pairs[i].gap() / static_cast<double>(end - first);
  double centre = 0;
  for (const Pairs& other : others) {
    const std::span<const Pair> inside(std::ranges::lower_bound(other, pairs[first].step, {}, &Pair::step),
                                       std::ranges::upper_bound(other, pairs[end - 1].step, {}, &Pair::step));
    if (inside.empty()) continue;
    double mean = 0;
    double square = 0;
    const auto count = static_cast<double>(inside.size());
    for (const Pair& pair : inside) {
      mean += pair.gap() / count;
      square += pair.gap() * pair.gap() / count;
      window.largest = std::max(window.largest, std::abs(pair.gap()));
    }
    // A mean that is small by chance is no smaller than its values' scatter makes likely.
    window.squares += std::max(mean * mean, square / count);
    centre += mean;
    ++window.seeds;
  }
  window.gap -= centre / (window.seeds + 1);
  return window;
}

}  // namespace

Parting part_from_seeds(const Pairs& pairs, const std::vector<Pairs>& others) {
  const size_t length = std::clamp(pairs.size() / kWindows, kShortestWindow, kLongestWindow);
  std::vector<Window> windows;
  for (size_t first = 0; first < pairs.size(); first = windows.back().end)
    windows.push_back(
        window_of(pairs, first, first + 2 * length > pairs.size() ? pairs.size() : first + length, others));
  Parting parting;
  for (const Pair& pair : pairs)
    parting.judged.largest_gap = std::max(parting.judged.largest_gap, std::abs(pair.gap()));
  for (size_t i = 0; i < windows.size(); ++i) {
    const Window& window = windows[i];
    if (window.seeds == 0) continue;
    Window near;
    for (size_t j = i - std::min<size_t>(i, 2); j < std::min(i + 3, windows.size()); ++j) {
      near.squares += windows[j].squares;
      near.seeds += windows[j].seeds;
      near.largest = std::max(near.largest, windows[j].largest);
    }
    const double band =
        std::max(kNarrowestBand, (kBandWidth + kWiderForOne / window.seeds) * std::sqrt(near.squares / near.seeds));
    const double outlier = std::max(band, kOutlier * near.largest);
    for (size_t at = window.first; at < window.end; ++at) {
      const double gap = pairs[at].gap();
      if (std::abs(gap) <= outlier && (std::abs(window.gap) <= band || gap * window.gap <= band * std::abs(window.gap)))
        continue;
      // It may have left the band late in the window before.
      while (at > 0 && pairs[at - 1].gap() * gap > band * std::abs(gap)) --at;
      parting.at = at;
      return parting;
    }
    parting.judged.end = window.end;
    parting.judged.resolution = std::max(parting.judged.resolution, band);
  }
  return parting;
}

}  // namespace traindiff::curves
