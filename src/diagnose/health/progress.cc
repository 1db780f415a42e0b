#include "diagnose/health/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "diagnose/wording.h"

namespace traindiff::health {
namespace {

// Fewer are too few to tell, unless something shows why the loss can't fall.
constexpr size_t kStepsToTell = 80;
constexpr size_t kStepsWithReason = 30;
// A fall counts if it is this many standard errors, and one of these shares of the loss. At first even random labels
// give a little, as the outputs are evened out.
constexpr double kStandardErrors = 2;
constexpr double kEarlyFall = 0.05;
constexpr double kLastingFall = 0.005;
// A curve that could hide a larger fall in its noise says nothing.
constexpr double kLargestHiddenFall = 0.25;
constexpr double kFrozenWeights = 1e-6;
constexpr double kSolved = 1e-3;

double mean_of(std::span<const float> values) {
  double sum = 0;
  for (const float value : values) sum += value;
  return sum / static_cast<double>(values.size());
}

struct Trend {
  double early = 0;
  double late = 0;
  double slope = 0;  // for each step
  bool falls = false;
  bool barely_falls = false;
  bool rises = false;
  bool is_clear = false;
};

double spread_of(double count) { return count * (count * count - 1) / 12; }

double slope_of(std::span<const float> losses) {
  const auto count = static_cast<double>(losses.size());
  double sum = 0;
  for (size_t i = 0; i < losses.size(); ++i) sum += (static_cast<double>(i) - (count - 1) / 2) * losses[i];
  return sum / spread_of(count);
}

Trend trend_of(std::span<const float> losses) {
  const size_t part = losses.size() / 5;
  Trend trend{.early = mean_of(losses.first(part)), .late = mean_of(losses.last(part)), .slope = slope_of(losses)};
  double changes = 0;
  for (size_t i = losses.size() / 2; i < losses.size(); ++i) changes += std::pow(losses[i] - losses[i - 1], 2);
  const double noise = std::sqrt(changes / static_cast<double>(losses.size()));
  const auto error = [&](size_t early_steps) {
    return noise * std::sqrt(1 / static_cast<double>(early_steps) + 1 / static_cast<double>(part));
  };
  // An easy task is learnt within the first few steps.
  for (const size_t steps : {size_t{3}, std::min<size_t>(part, 10), std::min<size_t>(part, 20), part}) {
    trend.falls |=
        mean_of(losses.first(steps)) - trend.late >
        std::max(kEarlyFall * std::abs(trend.early), (steps == part ? 1 : 1.5) * kStandardErrors * error(steps));
  }
  const auto rest = static_cast<double>(losses.size() - part);
  const double fall = -slope_of(losses.subspan(part));
  const double chance = kStandardErrors * noise / std::sqrt(spread_of(rest));
  const bool slopes_down = fall > std::max(kLastingFall * std::abs(trend.early) / rest, chance);
  trend.barely_falls = !trend.falls && slopes_down && fall < 2 * chance;
  trend.falls |= slopes_down && !trend.barely_falls;
  trend.rises = trend.late - trend.early >
                std::max(kLargestHiddenFall * std::abs(trend.early), 3 * kStandardErrors * error(part));
  trend.is_clear =
      trend.early - trend.late + kStandardErrors * error(part) < kLargestHiddenFall * std::abs(trend.early) &&
      mean_of(losses.first(std::min<size_t>(part, 10))) - trend.late < kLargestHiddenFall * std::abs(trend.early);
  return trend;
}

}  // namespace

void ProgressRule::add(const Signs& signs) {
  if (signs.new_model && first_) *this = ProgressRule(true);
  if (!std::isfinite(signs.loss.value_or(NAN))) return;
  if (!first_) first_ = signs;
  if (!first_->weight_norm) first_->weight_norm = signs.weight_norm;
  last_step_ = signs.step;
  last_rate_ = signs.learning_rate;
  losses_.push_back(static_cast<float>(*signs.loss));
  if (!signs.series.empty() && series_.size() < 2) series_.insert(signs.series);
  largest_rate_ = std::max(largest_rate_, signs.learning_rate.value_or(0));
  largest_gradient_ = std::max(largest_gradient_, signs.gradient_norm.value_or(0));
  if (signs.weight_norm && first_->weight_norm > 0)
    weight_change_ = std::max(weight_change_, std::abs(*signs.weight_norm / *first_->weight_norm - 1));
}

void ProgressRule::finish(Report& report) const {
  // Models that take turns work against each other.
  if (losses_.size() < kStepsWithReason || series_.size() > 1) return;
  const Trend trend = trend_of(losses_);
  const bool is_frozen = first_->weight_norm && weight_change_ < kFrozenWeights;
  if ((trend.falls && (!is_frozen || weight_change_ > 0)) || std::abs(trend.late) < kSolved) return;
  // A log may have only every tenth step.
  const int64_t steps = std::max<int64_t>(last_step_ - first_->step + 1, std::ssize(losses_));
  const double slope = trend.slope * static_cast<double>(losses_.size()) / static_cast<double>(steps);
  Finding finding{
      .cause = "loss.stalled",
      .step = first_->step,
      .phase = Phase::loss,
      .summary = fmt::format("The loss doesn't fall in {}: its mean is {:.4g} in the first fifth and {:.4g} in the "
                             "last, and its slope is {} a step.",
                             plural(steps, "step"), trend.early, trend.late, rough(slope)),
      .evidence = {{"early", trend.early}, {"late", trend.late}, {"slope", slope}},
      .fix =
          "check that targets belong to their inputs, and try to overfit one batch; then try other learning rates. "
          "Weights that were loaded may have converged already."};
  const auto because = [&](const std::string& why, const char* fix) {
    finding.summary += " " + why;
    finding.fix = fix;
  };
  bool has_reason = true;
  if (first_->learning_rate && largest_rate_ == 0) {
    because("The learning rate is 0 throughout.", "check the learning rate, and that its scheduler is stepped.");
  } else if (first_->gradient_norm && largest_gradient_ == 0) {
    because("No parameter gets a gradient other than 0.",
            "look for a detach, a frozen model, or a loss that is multiplied by 0.");
  } else if (is_frozen) {
    because(fmt::format("The weights' norm changes by {} at most.", rough(weight_change_)),
            "check the learning rate, that the optimizer has this model's parameters, and that gradients are not "
            "cleared before its step.");
  } else if (trend.rises) {
    because("It rises.", "check the loss's sign, that gradients are cleared, and the learning rate.");
  } else {
    has_reason = false;
  }
  if (!has_reason && (losses_.size() < kStepsToTell || !trend.is_clear)) return;
  const bool warms_up =
      last_rate_ == largest_rate_ && largest_rate_ > 2 * first_->learning_rate.value_or(largest_rate_);
  const char* excuse = !from_start_ || first_->has_state ? " But this is not the training's start."
                       : warms_up                        ? " But the learning rate is still warming up."
                       : std::min(trend.early, trend.late) < 0 && !trend.rises
                           ? " But a loss below 0, such as a policy's, need not fall."
                       : trend.barely_falls ? " But it may be falling slowly."
                                            : "";
  const bool may_be_excused = !has_reason || trend.rises || (is_frozen && warms_up);
  if (!may_be_excused) excuse = "";
  finding.summary += excuse;
  (*excuse == 0 ? report.findings : report.notes).push_back(std::move(finding));
}

}  // namespace traindiff::health
