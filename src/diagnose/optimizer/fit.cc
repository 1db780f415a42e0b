#include "diagnose/optimizer/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace traindiff::optimizer {
namespace {

// One rounding of the weight alone leaves about 0.4.
constexpr double kLargestMisfit = 1.5;

constexpr int kMostIterations = 60;
constexpr double kLeastProgress = 1e-3;
constexpr double kFirstDamping = 1e-6;
constexpr double kMostDamping = 1e4;

using Vector = std::vector<double>;

double dot(const Vector& a, const Vector& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

// An update is linear in the rate, so two replays give the best one.
double best_rate(Formula formula, const Update& update, const std::vector<Moments>& moments) {
  const double tried = formula.lr;
  std::vector<Moments> scratch = moments;
  const Probes moved = replay(formula, update, scratch);
  formula.lr = 0;
  scratch = moments;
  const Probes still = replay(formula, update, scratch);
  double along = 0;
  double squares = 0;
  for (size_t i = 0; i < moved.size(); ++i) {
    const double direction = (moved[i] - still[i]) / update.noise[i];
    along += direction * (update.after[i] - still[i]) / update.noise[i];
    squares += direction * direction;
  }
  return squares > 0 ? std::max(0.0, tried * along / squares) : tried;
}

// With `refit`, it first sets each step's factor to the best one.
Vector errors(Course& course, const History& history, bool refit) {
  Vector result;
  std::vector<Moments> moments = history.front().moments;
  for (size_t step = 0; step < history.size(); ++step) {
    const Update& update = history[step];
    if (refit) course.schedule[step] = best_rate(course.formula, update, moments) / course.formula.lr;
    const Probes weights = replay(course.at(step), update, moments);
    for (size_t i = 0; i < weights.size(); ++i) result.push_back((weights[i] - update.after[i]) / update.noise[i]);
  }
  return result;
}

// Small enough for a derivative, and large enough for float64.
double nudge(const Setting& setting, double value) {
  if (setting.number == &Formula::eps || setting.number == &Formula::lr) return 1e-5 * value + 1e-18;
  return setting.is_beta() ? -1e-5 * (1 - value) : 1e-7;
}

// No step may leave the range in which the formula has a meaning.
double stepped(const Setting& setting, double value, double step) {
  if (setting.is_beta()) return std::clamp(value + step, 0.0, std::max(0.0, 1 - (1 - value) / 10));
  return std::max(value + step, setting.number == &Formula::eps || setting.number == &Formula::lr ? value / 100 : 0);
}

// Solves (J'J + damping diag(J'J)) x = -J'e. The matrix is positive definite, so it needs no pivoting.
Vector damped_step(const std::vector<Vector>& slopes, const Vector& error, double damping) {
  const size_t n = slopes.size();
  std::vector<Vector> rows(n, Vector(n + 1));
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < n; ++j) rows[i][j] = dot(slopes[i], slopes[j]);
    rows[i][i] = rows[i][i] > 0 ? rows[i][i] * (1 + damping) : 1;
    rows[i][n] = -dot(slopes[i], error);
  }
  for (size_t i = 0; i < n; ++i) {
    for (size_t row = 0; row < n; ++row) {
      const double factor = row == i ? 0 : rows[row][i] / rows[i][i];
      for (size_t j = 0; j <= n; ++j) rows[row][j] -= factor * rows[i][j];
    }
  }
  Vector step(n);
  for (size_t i = 0; i < n; ++i) step[i] = rows[i][n] / rows[i][i];
  return step;
}

std::vector<Vector> slopes_at(const Course& course, const History& history, const Vector& error,
                              std::span<const Setting* const> free) {
  std::vector<Vector> slopes;
  for (const Setting* setting : free) {
    Course near = course;
    const double distance = nudge(*setting, setting->value(course.formula));
    near.formula.*setting->number += distance;
    Vector& slope = slopes.emplace_back(errors(near, history, near.free_schedule));
    for (size_t i = 0; i < slope.size(); ++i) slope[i] = (slope[i] - error[i]) / distance;
  }
  return slopes;
}

}  // namespace

Formula Course::at(size_t step) const {
  Formula result = formula;
  result.lr *= schedule[step];
  return result;
}

double misfit(const Course& course, const History& history) {
  Course copy = course;
  const Vector error = errors(copy, history, /*refit=*/false);
  return std::sqrt(dot(error, error) / static_cast<double>(error.size()));
}

bool explains(const Course& course, const History& history) { return misfit(course, history) <= kLargestMisfit; }

// Levenberg and Marquardt's method.
Course fit(Course start, const History& history, std::span<const Setting* const> free) {
  Course best = std::move(start);
  if (!best.free_schedule && best.schedule.front() > 0 &&
      std::ranges::count(free, &Formula::lr, &Setting::number) > 0) {
    const double rate = best_rate(best.at(0), history.front(), history.front().moments);
    if (rate > 0) best.formula.lr = rate / best.schedule.front();
  }
  Vector error = errors(best, history, best.free_schedule);
  double damping = kFirstDamping;
  for (int iteration = 0; iteration < kMostIterations && !free.empty(); ++iteration) {
    const double before = dot(error, error);
    const std::vector<Vector> slopes = slopes_at(best, history, error, free);
    while (damping <= kMostDamping) {
      const Vector step = damped_step(slopes, error, damping);
      Course trial = best;
      for (size_t i = 0; i < free.size(); ++i) {
        trial.formula.*free[i]->number = stepped(*free[i], free[i]->value(best.formula), step[i]);
      }
      Vector trial_error = errors(trial, history, trial.free_schedule);
      if (dot(trial_error, trial_error) < before) {
        best = std::move(trial);
        error = std::move(trial_error);
        damping /= 10;
        break;
      }
      damping *= 10;
    }
    if (!(dot(error, error) < (1 - kLeastProgress) * before)) break;
  }
  return best;
}

}  // namespace traindiff::optimizer
