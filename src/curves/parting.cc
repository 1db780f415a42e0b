// Rounding starts below the printed digits, grows by a small factor in each step, and takes either sign. A fault is
// there from the start, comes at a stroke, or keeps one sign. zoo/curves.py measures the constants.
#include "curves/parting.h"

#include <algorithm>
#include <cmath>

#include "diagnose/health/signs.h"

namespace traindiff::curves {
namespace {

// What 16-bit arithmetic can do to a small batch's loss in the first step, and how fast that can double.
constexpr double kFirstGap = 4e-3;
constexpr double kDoublingSteps = 6;
// A flipped near-tie can move the loss by this much at a stroke.
constexpr double kSmallestJump = 1e-3;
constexpr double kJumpGain = 30;
constexpr size_t kRecentPairs = 50;
// Past this, a small fault would be lost in the drift.
constexpr double kUsefulGap = 0.01;
// Rounding takes more steps than these to grow from a visible gap to a steep one, and mostly to a useful one.
constexpr double kVisibleGap = 2e-5;
constexpr double kSteepGap = 4e-3;
constexpr double kSteepSteps = 6;
constexpr double kStepsOfSlowDrift = 29;

constexpr size_t kBiasPairs = 20;
constexpr size_t kFewestBiasPairs = 8;
constexpr double kSmallestBias = 2e-3;
constexpr double kSmallestOffset = 7e-4;
constexpr double kBiasGain = 8;
// Rounding changes with the batch. So where the loss does, an offset or a factor this steady is none, however small.
constexpr double kSteadyScatter = 0.05;
constexpr double kChangeOfBatches = 3;

// Once the runs have drifted apart, only their levels and their scatter can be compared.
constexpr double kOtherLevel = 0.2;
constexpr double kDoubtfulLevel = 0.07;
constexpr double kStandardErrors = 5;
constexpr double kOtherJitter = 2;
constexpr double kOneSidedShare = 0.85;
constexpr size_t kJitterPairs = 50;

struct Moments {
  double mean = 0;
  double rms = 0;
};

Moments moments_of(std::span<const double> gaps) {
  Moments moments;
  for (const double gap : gaps) {
    moments.mean += gap;
    moments.rms += gap * gap;
  }
  const auto count = static_cast<double>(std::max<size_t>(gaps.size(), 1));
  return {moments.mean / count, std::sqrt(moments.rms / count)};
}

bool is_one_sided(std::span<const Pair> pairs) {
  const auto count = static_cast<double>(pairs.size());
  const auto higher =
      static_cast<double>(std::ranges::count_if(pairs, [](const Pair& pair) { return pair.gap() > 0; }));
  const auto lower = static_cast<double>(std::ranges::count_if(pairs, [](const Pair& pair) { return pair.gap() < 0; }));
  return pairs.size() >= kJitterPairs && std::max(higher, lower) > kOneSidedShare * count;
}

class Drift {
 public:
  explicit Drift(const Pairs& pairs) : pairs_(pairs) {
    gaps_.reserve(pairs.size());
    for (const Pair& pair : pairs) gaps_.push_back(pair.gap());
    if (pairs.size() > 1)
      interval_ = static_cast<double>(pairs.back().step - pairs.front().step) / static_cast<double>(pairs.size() - 1);
  }

  Parting find() {
    Parting parting;
    for (const double gap : gaps_) parting.judged.largest_gap = std::max(parting.judged.largest_gap, std::abs(gap));
    const auto earliest = [&](std::optional<size_t> at) {
      if (at) parting.at = std::min(*at, parting.at.value_or(*at));
    };
    earliest(sudden(parting.judged, gaps_.size()));
    earliest(biased(parting.judged.end));
    earliest(steady(parting.judged.end));
    if (const auto rise = first_rise(kSteepGap); rise && rise->steps <= kSteepSteps && rise->from >= kFewestBiasPairs)
      earliest(rise->from);
    if (parting.at < parting.judged.end && parting.at) {
      parting.judged.resolution = 0;
      sudden(parting.judged, *parting.at);
    }
    if (parting.at || parting.judged.end == pairs_.size()) return parting;
    const size_t blurred = parting.judged.end;
    const double level = level_gap(blurred);
    const std::span<const Pair> rest = std::span(pairs_).subspan(blurred);
    const double jitter = rest.size() >= kJitterPairs ? jitter_ratio(rest) : 1;
    // Too few for a level, but all of them far apart.
    const bool are_far =
        rest.size() < kFewestBiasPairs && rest.size() > 2 &&
        std::ranges::all_of(rest, [](const Pair& pair) { return std::abs(pair.gap()) > 2 * kOtherLevel; });
    if (are_far || level > kOtherLevel || std::max(jitter, 1 / jitter) > kOtherJitter) {
      parting.at = blurred;
    } else if (level > kDoubtfulLevel || is_one_sided(rest) || first_rise(kUsefulGap)->steps <= kStepsOfSlowDrift) {
      parting.doubtful_from = blurred;
    }
    return parting;
  }

 private:
  double age(size_t i) const {
    // A log's first entry may come after an interval of training.
    return static_cast<double>(pairs_[i].step - pairs_.front().step) + (pairs_.front().step > 1 ? interval_ - 1 : 0);
  }

  struct Rise {
    size_t from = 0;
    double steps = 0;
  };

  // How long the gap takes from nearly nothing to that size.
  std::optional<Rise> first_rise(double size) const {
    const auto above = [&](double least) -> size_t {
      return std::ranges::find_if(gaps_, [&](double gap) { return std::abs(gap) > least; }) - gaps_.begin();
    };
    const size_t from = above(kVisibleGap);
    const size_t to = above(size);
    // With few digits, the start of a slow rise is hidden.
    if (to == gaps_.size() || (size < kUsefulGap && pairs_[from].slack > size / 20 * pairs_[from].scale))
      return std::nullopt;
    const double hidden = pairs_[from].slack > size / 20 * pairs_[from].scale ? age(from) : 0;
    return Rise{from, age(to) - age(from) + hidden + interval_ - 1};
  }

  std::span<const double> before(size_t end, size_t count) const {
    return std::span(gaps_).first(end).last(std::min(count, end));
  }

  std::optional<size_t> sudden(Judged& judged, size_t end) const {
    for (size_t i = 0; i < end; ++i) {
      const double slack = pairs_[i].slack / pairs_[i].scale;
      double allowed = kFirstGap * std::exp2(std::min(age(i) / kDoublingSteps, 20.0));
      const double least =
          std::max(kSmallestJump * std::sqrt(interval_) * (1 + 6 / static_cast<double>(i + 1)), 5 * slack);
      if (i > 0 && (std::abs(gaps_[i]) > least || i % kRecentPairs == 1)) {
        double recent = 0;
        for (const double gap : before(i, kRecentPairs)) recent = std::max(recent, std::abs(gap));
        allowed = std::min(allowed, std::max(least, kJumpGain * std::sqrt(interval_) * recent));
      } else if (i > 0) {
        allowed = std::min(allowed, least);
      }
      judged.end = i;
      if (std::abs(gaps_[i]) > allowed) return i;
      if (std::abs(gaps_[i]) > kUsefulGap) return std::nullopt;
      judged.resolution = std::max(judged.resolution, allowed + slack);
    }
    judged.end = end;
    return std::nullopt;
  }

  // A streak of one sign, far above the drift before it. It must begin while the runs are close.
  std::optional<size_t> biased(size_t last_start) const {
    const size_t length = std::min(kBiasPairs, gaps_.size());
    if (length < kFewestBiasPairs) return std::nullopt;
    for (size_t start = 0, end = 1; start <= last_start && end <= gaps_.size(); ++end) {
      if (gaps_[end - 1] * gaps_[start] <= 0) start = end - 1;
      if (end - start < length || start > last_start || std::abs(gaps_[end - 1]) < kSmallestOffset) continue;
      const Moments now = moments_of(before(end, length));
      const double drift = moments_of(before(start, kRecentPairs)).rms;
      const bool is_offset = start == 0 && end == length && std::abs(now.mean) > 0.97 * now.rms;
      if (std::abs(now.mean) <= std::max(is_offset ? kSmallestOffset : kSmallestBias, kBiasGain * drift)) continue;
      while (start + 1 < end && std::abs(gaps_[start]) < std::max(3 * drift, 1e-5)) ++start;
      return start;
    }
    return std::nullopt;
  }

  bool is_steady(std::span<const Pair> pairs) const {
    const Pair& first = pairs.front();
    const double offset = first.b - first.a;
    if (std::abs(offset) < 4 * first.slack) return false;
    double roughness = 0;
    for (size_t i = 2; i < pairs.size(); ++i) roughness += std::abs(pairs[i].a - 2 * pairs[i - 1].a + pairs[i - 2].a);
    const auto holds = [&](auto expected) {
      return std::ranges::all_of(pairs, [&](const Pair& pair) {
        return std::abs(pair.b - pair.a - expected(pair)) <=
               kSteadyScatter * std::abs(offset) + pair.slack + first.slack;
      });
    };
    return roughness > kChangeOfBatches * std::abs(offset) * static_cast<double>(pairs.size()) &&
           (holds([&](const Pair&) { return offset; }) ||
            holds([&](const Pair& pair) { return offset * pair.a / first.a; }));
  }

  std::optional<size_t> steady(size_t last_start) const {
    for (size_t start = 0; start <= last_start && start + kBiasPairs <= gaps_.size(); ++start) {
      const bool is_step =
          std::abs(gaps_[start]) > std::max(kVisibleGap, start > 0 ? kBiasGain * std::abs(gaps_[start - 1]) : 0);
      if (is_step && is_steady(std::span(pairs_).subspan(start, kBiasPairs))) return start;
    }
    return std::nullopt;
  }

  // The largest lasting difference of level, as a share of the loss, less what the scatter explains.
  double level_gap(size_t from) const {
    const size_t length = std::max(kBiasPairs, pairs_.size() / 8);
    const double first = pairs_.front().scale;
    double largest = 0;
    std::vector<double> differences;
    for (size_t end = pairs_.size(); end >= from + std::min(length, kFewestBiasPairs);
         end -= std::min(end, length / 2)) {
      differences.clear();
      double level = 0;
      for (const Pair& pair : std::span(pairs_).first(end).last(std::min(length, end - from))) {
        differences.push_back(pair.is_finite() ? pair.b - pair.a : 0);
        level += pair.scale;
      }
      const auto count = static_cast<double>(differences.size());
      const auto [mean, rms] = moments_of(differences);
      if (std::abs(mean) * std::sqrt(count) < kStandardErrors * std::sqrt(std::max(0.0, rms * rms - mean * mean)))
        continue;
      level /= count;
      largest = std::max(largest, std::abs(mean) / std::max(level, std::min(first / 4, 4 * level)));
    }
    return largest;
  }

  const Pairs& pairs_;
  std::vector<double> gaps_;
  double interval_ = 1;
};

}  // namespace

double jitter_ratio(std::span<const Pair> pairs) {
  std::vector<double> changes_a;
  std::vector<double> changes_b;
  for (size_t i = 2; i < pairs.size(); ++i) {
    if (!pairs[i].is_finite() || !pairs[i - 1].is_finite() || !pairs[i - 2].is_finite()) continue;
    changes_a.push_back(std::abs(pairs[i].a - 2 * pairs[i - 1].a + pairs[i - 2].a) + pairs[i].slack);
    changes_b.push_back(std::abs(pairs[i].b - 2 * pairs[i - 1].b + pairs[i - 2].b) + pairs[i].slack);
  }
  const double typical_a = health::median(changes_a);
  const double typical_b = health::median(changes_b);
  return typical_a > 0 && typical_b > 0 ? typical_b / typical_a : 1;
}

Parting part_from_rounding(const Pairs& pairs) { return Drift(pairs).find(); }

}  // namespace traindiff::curves
