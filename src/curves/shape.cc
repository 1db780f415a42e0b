#include "curves/shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "curves/parting.h"
#include "diagnose/health/signs.h"
#include "diagnose/wording.h"

namespace traindiff::curves {
namespace {

constexpr size_t kShapePairs = 2000;
constexpr size_t kFewestForShape = 4;
// A shift, a factor or an offset explains the difference if it leaves this share of it.
constexpr double kExplained = 0.1;
constexpr double kOneSided = 0.6;
constexpr double kMoreJitter = 1.5;
constexpr size_t kFewestForJitter = 20;
constexpr int kLongestShift = 3;
constexpr double kFalls = 0.05;

using Span = std::span<const Pair>;

// Of b against what `expected` gives for it, beyond the printed digits.
double rms_left(Span pairs, const auto& expected) {
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const double left = std::abs(pairs[i].b - expected(i));
    if (!std::isfinite(left)) continue;
    sum += std::pow(std::max(0.0, left - pairs[i].slack), 2);
    ++count;
  }
  return count > 1 ? std::sqrt(sum / count) : INFINITY;
}

void say(Finding& finding, const char* kind, const std::string& sentence, std::string fix) {
  finding.summary += " " + sentence;
  finding.evidence.emplace("kind", kind);
  if (!fix.empty()) finding.fix = std::move(fix);
}

const char* factor_fix(double factor) {
  if (std::abs(std::max(factor, 1 / factor) * std::numbers::ln2 - 1) < 1e-3)
    return "one loss is in bits and the other in nats; use one logarithm.";
  return "check whether one run sums what the other averages: over tokens, micro-batches or ranks. It may be only in "
         "the printed number.";
}

// A shift, a factor or an offset, whichever leaves least.
bool describe_exactly(Span pairs, double rms, Finding& finding) {
  double products = 0;
  double squares = 0;
  double offset = 0;
  for (const Pair& pair : pairs) {
    products += pair.a * pair.b;
    squares += pair.a * pair.a;
    offset += (pair.b - pair.a) / static_cast<double>(pairs.size());
  }
  const double factor = squares > 0 ? products / squares : 1;
  const double by_factor = rms_left(pairs, [&](size_t i) { return factor * pairs[i].a; });
  const double by_offset = rms_left(pairs, [&](size_t i) { return pairs[i].a + offset; });
  std::pair<double, int> by_shift(INFINITY, 0);
  for (int shift = -kLongestShift; shift <= kLongestShift; ++shift) {
    const auto earlier = [&](size_t i) { return i - shift < pairs.size() ? pairs[i - shift].a : NAN; };
    if (shift != 0 && std::ssize(pairs) > 2 * std::abs(shift) + 2)
      by_shift = std::min(by_shift, {rms_left(pairs, earlier), shift});
  }
  if (std::min({by_factor, by_offset, by_shift.first}) > kExplained * rms) return false;
  if (by_shift.first < std::min(by_factor, by_offset)) {
    const int64_t steps = by_shift.second * (pairs[2].step - pairs[1].step);
    say(finding, "shift",
        fmt::format("b is a shifted by {}: it has a's losses {}.", plural(std::abs(steps), "step"),
                    steps > 0 ? "later" : "earlier"),
        "check whether one run skips or repeats a step or a batch, or prints the loss of the step before.");
    finding.evidence.emplace("shift", steps);
  } else if (by_factor <= by_offset) {
    say(finding, "factor", fmt::format("From there b is a times a constant factor, {:.4g}.", factor),
        factor_fix(factor));
    finding.evidence.emplace("factor", factor);
  } else {
    say(finding, "bias",
        fmt::format("From there b has a constant bias: it is a {} {:.4g}.", offset > 0 ? "plus" : "minus",
                    std::abs(offset)),
        "look for a term that only one loss has, such as a penalty or an auxiliary loss.");
    finding.evidence.emplace("bias", offset);
  }
  return true;
}

struct Course {
  bool converges = false;
  std::string text;
};

Course course_of(const logs::Series& loss) {
  if (!std::isfinite(loss.values.back())) return {false, "ends in NaN or Inf"};
  const auto level = [](std::span<const double> values) {
    std::vector<double> finite;
    std::ranges::copy_if(values, std::back_inserter(finite), [](double value) { return std::isfinite(value); });
    return health::median(finite);
  };
  const double early = level(std::span(loss.values).first(std::clamp<size_t>(loss.size() / 10, 1, 5)));
  const double late = level(std::span(loss.values).last(std::max<size_t>(loss.size() / 10, 1)));
  const bool falls = early - late > kFalls * std::abs(early);
  return {falls, fmt::format("{}, from {:.4g} to {:.4g}", falls ? "converges" : "does not converge", early, late)};
}

}  // namespace

void describe_shape(const Pairs& pairs, size_t from, Finding& finding) {
  Pairs finite;
  for (size_t i = from; i < pairs.size() && finite.size() < kShapePairs; ++i) {
    if (pairs[i].is_finite()) finite.push_back(pairs[i]);
  }
  if (finite.size() < kFewestForShape) return;
  const double rms = rms_left(finite, [&](size_t i) { return finite[i].a; });
  if (rms == 0) return;
  const auto is_large = [&](const Pair& pair) { return std::abs(pair.gap()) > std::abs(finite.front().gap()) / 20; };
  if (const auto last = std::find_if(finite.rbegin(), finite.rend(), is_large);
      4 * (finite.rend() - last) <= std::ssize(finite) && last != finite.rend()) {
    say(finding, "passing", fmt::format("They agree again after step {}.", last->step),
        "look at the batches of those steps, and at what the script does there, such as an evaluation or a restart.");
    return;
  }
  if (describe_exactly(finite, rms, finding)) return;
  double bias = 0;
  for (const Pair& pair : finite) bias += (pair.b - pair.a) / static_cast<double>(finite.size());
  const double noise = std::sqrt(std::max(0.0, rms * rms - bias * bias));
  const double jitter = finite.size() >= kFewestForJitter ? jitter_ratio(finite) : 1;
  const bool is_biased = std::abs(bias) > kOneSided * rms;
  finding.evidence.insert({{"bias", bias}, {"noise", noise}});
  if (is_biased) {
    say(finding, "bias",
        fmt::format("From there b has a bias: it is {} by {:.3g} on average, with noise of {:.3g}.",
                    bias > 0 ? "higher" : "lower", std::abs(bias), noise),
        "");
  }
  if (std::max(jitter, 1 / jitter) > kMoreJitter && noise > kExplained * rms) {
    say(finding, "jitter",
        fmt::format("{} has extra jitter: {:.2g} times as much from one value to the next.", letter(jitter > 1),
                    std::max(jitter, 1 / jitter)),
        is_biased ? ""
                  : "check that both average the loss over as many samples, ranks and steps, and that both shuffle.");
    finding.evidence.emplace("jitter", jitter);
  } else if (!is_biased) {
    say(finding, "noise",
        fmt::format("From there the difference is noise of {:.3g} with either sign, and its mean is {:.2g}.", noise,
                    bias),
        from == 0 ? "if the runs have other seeds or data orders, give logs of a with more seeds to --noise." : "");
  }
}

void describe_convergence(const logs::Log& a, const logs::Log& b, Finding& finding) {
  if (!a.is_loss || std::min(a.loss.size(), b.loss.size()) < kFewestForJitter / 2) return;
  const Course course_a = course_of(a.loss);
  const Course course_b = course_of(b.loss);
  finding.summary += fmt::format(" a {}; b {}.", course_a.text, course_b.text);
  finding.evidence.insert({{"a_converges", course_a.converges}, {"b_converges", course_b.converges}});
}

}  // namespace traindiff::curves
