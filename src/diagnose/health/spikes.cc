#include "diagnose/health/spikes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "diagnose/wording.h"

namespace traindiff::health {
namespace {

constexpr size_t kFewestBefore = 10;
constexpr size_t kSpikeWindow = 100;
constexpr size_t kLevelSteps = 9;
// A rise must pass all of these: times the typical change from step to step, times the largest rise in the window,
constexpr double kTypicalChanges = 10;
constexpr double kEarlierRises = 3;
// and a share of the level itself.
constexpr double kShareOfLevel = 0.15;
// Near zero, one hard sample multiplies the loss and means nothing. So the rise must also undo a share of all progress:
// a small one where the loss is steady, a large one where it is noisy, and a tiny one where it dwarfs all noise.
constexpr double kSteady = 0.1;
constexpr double kUndoneIfSteady = 0.05;
constexpr double kUndoneIfNoisy = 0.75;
constexpr double kDwarfing = 100;
constexpr double kUndoneIfDwarfing = 0.05;

constexpr size_t kLeadSteps = 8;
constexpr double kOddBatch = 2;
constexpr double kRaisedRate = 2;
constexpr double kOddGradient = 3;
constexpr double kOneLayersShare = 0.5;

struct Noise {
  double level = 0;
  double change = 0;
  double largest_rise = 0;
};

Noise noise_of(std::span<const Signs> window) {
  std::vector<double> losses;
  std::vector<double> changes;
  for (const Signs& each : window) {
    if (!losses.empty()) changes.push_back(std::abs(*each.loss - losses.back()));
    losses.push_back(*each.loss);
  }
  // A spike can take a few steps to build up, and those are not its noise.
  const size_t calm = losses.size() - std::min(kLeadSteps / 2, losses.size() - kFewestBefore + 1);
  const auto level_before = [&](size_t end) {
    return median({losses.begin() + static_cast<std::ptrdiff_t>(end - std::min(end, kLevelSteps)),
                   losses.begin() + static_cast<std::ptrdiff_t>(end)});
  };
  Noise noise{.level = level_before(calm), .change = median(changes)};
  for (size_t i = 1; i < calm; ++i) noise.largest_rise = std::max(noise.largest_rise, losses[i] - level_before(i));
  return noise;
}

bool is_spike(const Signs& now, std::span<const Signs> window, double first_loss, double& level) {
  // Most steps end here, with no need for medians.
  double lowest = INFINITY;
  for (const Signs& each : window.last(std::min(window.size(), kLevelSteps + (kLeadSteps / 2))))
    lowest = std::min(lowest, *each.loss);
  if (lowest > 0 && *now.loss - lowest <= kShareOfLevel * lowest) return false;
  const auto is_higher = [&](const Signs& each) { return each.loss >= now.loss; };
  if (std::ranges::any_of(window.last(kFewestBefore / 2), is_higher)) return false;
  const Noise noise = noise_of(window);
  level = noise.level;
  // An epoch's last batch can be small, and its mean is that much noisier.
  const double fewer =
      now.samples > 0 ? std::max(1.0, static_cast<double>(window.back().samples) / static_cast<double>(now.samples))
                      : 1;
  const double rise = (*now.loss - noise.level) / std::sqrt(fewer);
  const double scale = std::max(std::abs(first_loss), std::abs(noise.level));
  const double undone = noise.change < kSteady * std::abs(noise.level) && rise < kDwarfing * std::abs(noise.level)
                            ? kUndoneIfSteady
                        : rise > kDwarfing * std::max(noise.largest_rise, noise.change) ? kUndoneIfDwarfing
                                                                                        : kUndoneIfNoisy;
  return rise > std::max({kTypicalChanges * noise.change, kEarlierRises * noise.largest_rise,
                          kShareOfLevel * std::abs(noise.level), undone * scale});
}

// The least and the most that `read` gives before the steps that lead up to the spike.
template <typename Read>
std::pair<double, double> range_of(std::span<const Signs> calm, Read read) {
  std::pair<double, double> range(INFINITY, -INFINITY);
  for (const Signs& each : calm) {
    if (const std::optional<double> value = read(each); value && std::isfinite(*value))
      range = {std::min(range.first, *value), std::max(range.second, *value)};
  }
  return range;
}

bool blame_batch(const Signs& step, std::span<const Signs> calm, Finding& finding) {
  for (const BatchSize& size : step.batch) {
    const auto field = [&](double BatchSize::* member) {
      return range_of(calm, [&](const Signs& each) {
        const auto same = std::ranges::find(each.batch, size.name, &BatchSize::name);
        return same == each.batch.end() ? std::nullopt : std::optional((*same).*member);
      });
    };
    const auto [low, high] = field(&BatchSize::rms);
    const double largest = field(&BatchSize::largest).second;
    const double margin = kOddBatch * (high - low) + high / 4;
    const bool is_odd = size.rms > high + margin || size.rms < low - margin;
    if (high <= 0 || (!is_odd && size.largest <= kOddBatch * kOddBatch * largest)) continue;
    finding.summary +=
        is_odd
            ? fmt::format(
                  " A batch moved first: at step {}, {} has a root mean square of {:.3g}, against {:.3g} to {:.3g} "
                  "before.",
                  step.step, size.name, size.rms, low, high)
            : fmt::format(" A batch moved first: at step {}, {} has a value of {:.3g}, against at most {:.3g} before.",
                          step.step, size.name, size.largest, largest);
    finding.evidence.insert({{"first", "batch"}, {"first_step", step.step}});
    finding.ranks = {size.rank};
    finding.fix = "look at that batch's samples, and drop or normalise them.";
    return true;
  }
  return false;
}

bool blame_gradient(const Signs& step, std::span<const Signs> calm, bool loss_is_calm, Finding& finding) {
  const double usual = range_of(calm.last(std::min(calm.size(), 3 * kLeadSteps)), [](const Signs& each) {
                         return each.gradient_norm;
                       }).second;
  if (!loss_is_calm || usual <= 0 || !std::isfinite(step.gradient_norm.value_or(NAN)) ||
      *step.gradient_norm <= kOddGradient * usual)
    return false;
  finding.summary +=
      fmt::format(" The gradient moved first: at step {} its norm is {:.3g}, against at most {:.3g} before.", step.step,
                  *step.gradient_norm, usual);
  if (step.largest_share >= kOneLayersShare) {
    finding.where = step.largest_gradient;
    finding.summary +=
        fmt::format(" {:.0f}% of its square is that of {}.", 100 * step.largest_share, step.largest_gradient);
  }
  finding.evidence.insert({{"first", "gradient"}, {"first_step", step.step}});
  finding.fix = "clip the gradients, and look at that layer for a small divisor or large activations.";
  return true;
}

bool blame_rate(const Signs& step, std::span<const Signs> calm, Finding& finding) {
  const double usual = range_of(calm.last(std::min(calm.size(), kLeadSteps)), [](const Signs& each) {
                         return each.learning_rate;
                       }).second;
  if (usual < 0 || step.learning_rate.value_or(0) <= kRaisedRate * usual) return false;
  finding.summary += fmt::format(" The learning rate moved first: at step {} it is {}, against {} before.", step.step,
                                 precise(*step.learning_rate), precise(usual));
  finding.evidence.insert({{"first", "learning_rate"}, {"first_step", step.step}});
  finding.fix = "check the schedule at that step, and that a resumed run restores it.";
  return true;
}

// Within a step, the batch comes before the gradient, and that before the update.
void find_first_mover(const std::vector<Signs>& steps, double level, Finding& finding) {
  const size_t lead = std::min(kLeadSteps, steps.size() / 2);
  const std::span<const Signs> calm(steps.data(), steps.size() - lead);
  const double rise = *steps.back().loss - level;
  for (const Signs& step : std::span(steps).last(lead)) {
    if (blame_batch(step, calm, finding)) return;
    if (&step == &steps.back()) return;
    if (blame_gradient(step, calm, *step.loss - level < rise / 2, finding) || blame_rate(step, calm, finding)) return;
  }
}

}  // namespace

void SpikeRule::follow_first(const Signs& signs) {
  if (!first_ || lasted_ || signs.series != first_series_) return;
  steps_since_ = signs.step - *first_->step;
  ++values_since_;
  if (*signs.loss - usual_ < (peak_ - usual_) / 10) lasted_ = steps_since_;
}

void SpikeRule::add(const Signs& signs) {
  if (signs.new_model) series_.clear();
  // A step that a loss scaler skips has no optimizer to name its series.
  if (!std::isfinite(signs.loss.value_or(NAN)) || (signs.series.empty() && !series_.empty() && !series_.contains("")))
    return;
  follow_first(signs);
  Series& series = series_[signs.series];
  if (!series.first_loss) series.first_loss = signs.loss;
  double level = 0;
  const auto window = std::span(series.recent).last(std::min(series.recent.size(), kSpikeWindow));
  if (window.size() >= kFewestBefore && signs.step >= series.calm_from &&
      is_spike(signs, window, *series.first_loss, level)) {
    series.calm_from = signs.step + 2 * static_cast<int64_t>(kLeadSteps);
    if (first_) {
      ++first_->count;
    } else {
      first_ = {.cause = "loss.spike",
                .step = signs.step,
                .phase = Phase::loss,
                .summary = fmt::format("The loss jumps to {:.4g} from about {:.4g}.", *signs.loss, level),
                .evidence = {{"loss", *signs.loss}, {"usual", level}}};
      std::vector<Signs> steps(window.begin(), window.end());
      steps.push_back(signs);
      find_first_mover(steps, level, *first_);
      first_series_ = signs.series;
      usual_ = level;
      peak_ = *signs.loss;
    }
  }
  if (series.recent.size() == 10 * kSpikeWindow)
    series.recent.erase(series.recent.begin(), series.recent.end() - kSpikeWindow);
  series.recent.push_back(signs);
}

std::optional<Finding> SpikeRule::finish() const {
  if (!first_) return std::nullopt;
  Finding finding = *first_;
  if (!finding.evidence.contains("first")) {
    // Weights that an update has harmed don't mend in one step.
    const bool is_batch = lasted_ && values_since_ == 1;
    finding.summary += is_batch ? " Nothing moved before it, so it is likely this step's batch, such as wrong labels."
                                : " No batch, learning rate or gradient was seen to move before it.";
    finding.evidence.emplace("first", is_batch ? "batch" : "unknown");
    finding.fix = is_batch ? "look at that batch's samples and targets."
                           : "look at what the script does at this step, such as changing its data or loading weights; "
                             "else lower the learning rate.";
  }
  finding.summary += lasted_            ? fmt::format(" It is back after {}.", plural(*lasted_, "step"))
                     : steps_since_ > 0 ? fmt::format(" It is not back {} later.", plural(steps_since_, "step"))
                                        : "";
  if (finding.count > 1)
    finding.summary += fmt::format(" The run has {} spikes in all.", std::exchange(finding.count, 1));
  return finding;
}

}  // namespace traindiff::health
