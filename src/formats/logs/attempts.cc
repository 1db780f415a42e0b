#include "formats/logs/attempts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace traindiff::logs {
namespace {

// Ranks that write into one file can be this many entries ahead of each other.
constexpr int64_t kLeadOfRanks = 8;
// A run that starts again and repeats itself this closely is the same run.
constexpr double kSameRun = 1e-3;
constexpr size_t kLevelPoints = 5;

// How far a step may go back and still be another rank's.
int64_t slack_of(const Points& points) {
  size_t back = 0;
  int64_t interval = 0;
  for (size_t i = 1; i < points.size(); ++i) {
    const int64_t change = points[i].step - points[i - 1].step;
    back += change <= 0 ? 1 : 0;
    if (change > 0 && (interval == 0 || change < interval)) interval = change;
  }
  const auto [least, most] = std::ranges::minmax(points, {}, &Point::step);
  return back > 2 && 4 * back > points.size() ? std::min(kLeadOfRanks * interval, (most.step - least.step) / 2) : 0;
}

void merge_repeats(Points& run, bool last_counts, Attempts& attempts) {
  const auto goes_back = [](const Point& x, const Point& y) { return y.step <= x.step; };
  if (std::ranges::adjacent_find(run, goes_back) == run.end()) return;
  std::ranges::stable_sort(run, {}, &Point::step);
  Points merged;
  std::vector<double> values;
  attempts.firsts.clear();
  size_t differing = 0;
  for (size_t first = 0, end = 0; first < run.size(); first = end) {
    values.clear();
    for (; end < run.size() && run[end].step == run[first].step; ++end) values.push_back(run[end].value);
    merged.push_back(run[end - 1]);
    if (last_counts) continue;
    attempts.firsts.push_back(run[first]);
    merged.back().value = mean_of_ranks(values);
    differing += values.front() != values.back() ? 1 : 0;
  }
  attempts.has_unnamed_ranks |= 2 * differing > merged.size();
  attempts.has_copies |= !last_counts && 2 * run.size() > 3 * merged.size();
  run = std::move(merged);
}

bool repeats(const Points& earlier, const Points& later) {
  for (auto x = earlier.begin(), y = later.begin(); x != earlier.end() && y != later.end();) {
    if (x->step != y->step) {
      ++(x->step < y->step ? x : y);
      continue;
    }
    // An attempt that ended in NaN is why there is a second.
    if (std::isfinite(x->value) && !(std::abs(x->value - y->value) <= kSameRun * std::abs(x->value))) return false;
    ++x;
    ++y;
  }
  return true;
}

double level_of(std::span<const Point> points) {
  double sum = 0;
  for (const Point& point : points) sum += point.value;
  return sum / static_cast<double>(points.size());
}

}  // namespace

double mean_of_ranks(std::vector<double>& values) {
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) {
    values.assign(1, 0);
    return NAN;
  }
  if (std::ranges::any_of(values, [](double value) { return value != -1; })) std::erase(values, -1.0);
  std::ranges::sort(values);
  if (values.front() == values.back()) return values.front();
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

Attempts sort_out(const Points& points, bool last_counts) {
  Attempts attempts;
  const int64_t slack = slack_of(points);
  std::vector<Points> runs(1);
  runs.back().reserve(points.size());
  int64_t furthest = points.front().step;
  for (const Point& point : points) {
    if (point.step < furthest - slack) {
      if (point.step <= runs.back().front().step) {
        runs.emplace_back();
      } else {
        while (runs.back().back().step >= point.step) runs.back().pop_back();
        if (!attempts.restart_at) attempts.restart_at = point.step;
      }
      furthest = point.step;
    }
    furthest = std::max(furthest, point.step);
    runs.back().push_back(point);
  }
  for (Points& run : runs) {
    merge_repeats(run, last_counts, attempts);
    if (attempts.runs.empty() || !repeats(attempts.runs.back(), run)) {
      attempts.runs.push_back(std::move(run));
    } else if (run.size() >= attempts.runs.back().size()) {
      attempts.runs.back() = std::move(run);
    }
  }
  return attempts;
}

std::optional<int64_t> join_epochs(std::vector<Points>& runs) {
  if (runs.size() < 2 || runs[0].size() < 2) return std::nullopt;
  for (size_t i = 1; i < runs.size(); ++i) {
    if (runs[i].front().step != runs[0].front().step || runs[i].back().step > runs[0].back().step ||
        (i + 1 < runs.size() && runs[i].size() != runs[0].size()))
      return std::nullopt;
  }
  // A second run starts where the first one started, and a second epoch where the first one ended.
  const size_t count = std::min({kLevelPoints, runs[0].size() / 2, runs[1].size()});
  const double start = level_of(std::span(runs[0]).first(count));
  const double end = level_of(std::span(runs[0]).last(count));
  const double next = level_of(std::span(runs[1]).first(count));
  double scatter = 0;
  for (size_t i = 1; i < runs[0].size(); ++i) scatter += std::abs(runs[0][i].value - runs[0][i - 1].value);
  scatter /= static_cast<double>(runs[0].size() - 1);
  if (!(start - next > std::max(scatter, 3 * (next - end)) && 3 * (start - end) > end - next)) return std::nullopt;
  const int64_t length = runs[0].back().step + (runs[0].front().step == 0 ? runs[0][1].step : 0);
  if (length <= 0 || length > std::numeric_limits<int32_t>::max()) return std::nullopt;
  for (size_t i = 1; i < runs.size(); ++i) {
    for (const Point& point : runs[i])
      runs[0].push_back({point.step + static_cast<int64_t>(i) * length, point.value, point.row});
  }
  runs.resize(1);
  return length;
}

}  // namespace traindiff::logs
