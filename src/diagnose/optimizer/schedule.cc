#include "diagnose/optimizer/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "align/gap.h"
#include "diagnose/optimizer/settings.h"
#include "finding/words.h"

namespace traindiff::optimizer {
namespace {

constexpr size_t kStepsBefore = 2048;
constexpr size_t kStepsKept = 8192;
// Loose enough for fitted rates.
constexpr double kSameRate = 1e-4;
// Fewer steps than this match by chance.
constexpr size_t kFewestMatches = 3;
constexpr size_t kFastest = 64;

using Rates = std::deque<double>;

struct Pattern {
  std::string summary;
  std::string fix;
};

bool same(double a, double b) { return !differ(a, b, kSameRate); }

bool is_constant(const Rates& rates) {
  return std::ranges::all_of(rates, [&](double rate) { return same(rate, rates.front()); });
}

// Whether slow[pace * t + lag] is fast[t] wherever both are known, over a stretch that is not flat.
bool retraces(const Rates& slow, const Rates& fast, size_t pace, size_t lag) {
  size_t step = 0;
  bool varies = false;
  for (; step < fast.size() && pace * step + lag < slow.size(); ++step) {
    if (!same(slow[pace * step + lag], fast[step])) return false;
    varies |= !same(fast[step], fast.front());
  }
  return varies && step >= kFewestMatches;
}

size_t warm_up(const Rates& rates) {
  size_t steps = 0;
  while (steps + 1 < rates.size() && rates[steps + 1] > rates[steps]) ++steps;
  return steps;
}

std::optional<Pattern> by_factor(const Rates& a, const Rates& b) {
  const size_t top = std::ranges::max_element(a) - a.begin();
  if (a.size() < 2 || a[top] <= 0) return std::nullopt;
  const double factor = b[top] / a[top];
  if (!std::ranges::equal(a, b, [&](double x, double y) { return same(factor * x, y); })) return std::nullopt;
  return Pattern{
      fmt::format("b's is {} times a's at every step.", precise(factor)),
      is_constant(a) || factor == 0 ? "" : fmt::format("multiply b's base rate by {}.", precise(1 / factor))};
}

// These look for a fault in `own`, the rates of the run called `name`.
std::optional<Pattern> by_standstill(const Rates& own, const Rates& other, const char* name) {
  if (!is_constant(own) || is_constant(other)) return std::nullopt;
  if (warm_up(other) > 0 && other.front() < own.front() && !same(other.front(), own.front())) {
    return Pattern{fmt::format("{} has no warm-up.", name), "give both runs the same warm-up."};
  }
  return Pattern{fmt::format("{}'s rate never changes.", name),
                 *name == 'a' ? fmt::format("keep b's rate at {}, as a's is.", precise(own.front()))
                              : "apply a's schedule after each update, to the optimizer that b steps."};
}

std::optional<Pattern> by_lag(const Rates& own, const Rates& other, const char* name) {
  for (size_t lag = 1; lag < own.size(); ++lag) {
    if (!retraces(own, other, 1, lag)) continue;
    return Pattern{fmt::format("{}'s schedule is the same, {} later.", name, plural(static_cast<int64_t>(lag), "step")),
                   "count both schedules from the same step, and step the scheduler after the optimizer."};
  }
  return std::nullopt;
}

// A short recording ends before a slower run has reached the rates of a faster one. So a line or a geometric series is
// taken to go on.
Rates continued(Rates rates, size_t length) {
  if (rates.size() < kFewestMatches || is_constant(rates)) return rates;
  const auto as_line = [](double older, double old) { return (2 * old) - older; };
  const auto as_series = [](double older, double old) { return older > 0 ? old * old / older : 0; };
  for (const auto next : {+as_line, +as_series}) {
    bool fits = true;
    for (size_t t = 2; t < rates.size(); ++t)
      fits &= same(next(rates[t - 2], rates[t - 1]) - rates[t - 1], rates[t] - rates[t - 1]);
    while (fits && rates.size() < length) rates.push_back(next(rates[rates.size() - 2], rates.back()));
    if (fits) break;
  }
  return rates;
}

// With only two steps in common, a curve that changes at every step must be met closely, against that change.
bool meets_once(const Rates& slow, const Rates& fast, size_t pace) {
  if (pace >= slow.size() || 2 * pace < slow.size() || std::ranges::adjacent_find(slow, same) != slow.end())
    return false;
  return same(slow[0], fast[0]) && same(slow[pace] - slow[0], fast[1] - fast[0]);
}

std::optional<Pattern> by_pace(const Rates& own, const Rates& other, const char* name) {
  const Rates slow = continued(other, kFastest * kFewestMatches);
  for (size_t pace = 2; pace <= kFastest; ++pace) {
    if (!retraces(slow, own, pace, 0) && !retraces(slow, own, pace, pace - 1) && !meets_once(other, own, pace))
      continue;
    return Pattern{
        fmt::format("{}'s schedule runs {} as fast.", name, pace == 2 ? "twice" : fmt::format("{} times", pace)),
        "step the scheduler once for each update, not for each micro-batch or rank, and give both the same "
        "length."};
  }
  return std::nullopt;
}

Pattern restart(const char* name) {
  return {fmt::format("{}'s schedule starts again here.", name),
          "save the scheduler's state with the checkpoint, and load it after the optimizer's."};
}

std::optional<Pattern> by_restart(const Rates& own, const Rates& other, const char* name) {
  const auto parting = std::ranges::mismatch(own, other, same).in1;
  const auto step = static_cast<size_t>(parting - own.begin());
  if (step == 0 || step == own.size() || same(*parting, own[step - 1])) return std::nullopt;
  return retraces(own, own, 1, step) ? std::optional(restart(name)) : std::nullopt;
}

std::optional<Pattern> by_warm_up(const Rates& a, const Rates& b) {
  if (warm_up(a) == warm_up(b)) return std::nullopt;
  const auto length = [](const Rates& rates) {
    return (warm_up(rates) + 1 == rates.size() ? "at least " : "") +
           plural(static_cast<int64_t>(warm_up(rates)), "step");
  };
  return Pattern{fmt::format("The warm-up takes {} in b and {} in a.", length(b), length(a)),
                 "give both runs the same warm-up."};
}

std::optional<Pattern> find_pattern(const Rates& a, const Rates& b, bool from_start) {
  if (auto pattern = by_factor(a, b)) return pattern;
  for (const auto search : {by_standstill, by_restart, by_lag, by_pace}) {
    if (auto pattern = search(b, a, "b")) return pattern;
    if (auto pattern = search(a, b, "a")) return pattern;
  }
  return from_start ? by_warm_up(a, b) : std::nullopt;
}

}  // namespace

bool Schedules::differ(double a, double b) const {
  return std::abs(a - b) > kSameSetting * std::max({peak_, std::abs(a), std::abs(b)});
}

void Schedules::add(double a, double b, Side rebuilt) {
  peak_ = std::max({peak_, a, b});
  if (!parted_ && differ(a, b)) {
    parted_ = true;
    rebuilt_ = rebuilt;
  }
  if (a_.size() == kStepsKept) return;
  a_.push_back(a);
  b_.push_back(b);
  if (parted_ || a_.size() <= kStepsBefore) return;
  a_.pop_front();
  b_.pop_front();
  from_start_ = false;
}

void Schedules::explain(Finding& finding) const {
  if (!parted_) return;
  const auto pattern = rebuilt_ != Side::both && !by_factor(a_, b_) ? restart(letter(rebuilt_ == Side::b))
                                                                    : find_pattern(a_, b_, from_start_);
  if (pattern) {
    finding.summary += " " + pattern->summary;
    if (!pattern->fix.empty()) finding.fix = pattern->fix;
  } else if (!is_constant(a_) || !is_constant(b_)) {
    finding.fix = {"give b's schedule the shape, the length and the milestones of a's.", action::MatchSchedule{}};
  }
}

}  // namespace traindiff::optimizer
