#include "diagnose/batch_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "diagnose/wording.h"

namespace traindiff {
namespace {

struct Moments {
  double count = 0;
  double mean = 0;
  double deviation = 0;
  double min = 0;
  double max = 0;
};

Moments moments(const Operand& operand) {
  Moments result{.min = operand.front().statistics.min, .max = operand.front().statistics.max};
  double sum = 0;
  double squares = 0;
  for (const Fingerprint* part : operand.parts) {
    result.count += static_cast<double>(part->statistics.count);
    result.min = std::min(result.min, part->statistics.min);
    result.max = std::max(result.max, part->statistics.max);
    squares += part->statistics.sum_squares;
    for (const SampleSummary& sample : part->samples) sum += sample.sum;
  }
  if (result.count == 0) return result;
  result.mean = sum / result.count;
  result.deviation = std::sqrt(std::max(0.0, squares / result.count - result.mean * result.mean));
  return result;
}

// Two moments fit any scale and offset; both extremes then confirm them.
std::optional<std::pair<double, double>> scale_and_offset(const Moments& a, const Moments& b) {
  if (a.deviation == 0) return std::nullopt;
  for (const double sign : {1.0, -1.0}) {
    const double scale = sign * b.deviation / a.deviation;
    const double offset = b.mean - scale * a.mean;
    const double slack = 1e-4 * (b.max - b.min);
    const auto maps = [&](double x, double y) { return std::abs(scale * x + offset - y) <= slack; };
    if (maps(a.min, sign > 0 ? b.min : b.max) && maps(a.max, sign > 0 ? b.max : b.min)) {
      return std::pair(scale, std::abs(offset) <= slack / 10 ? 0 : offset);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string input_text(const DataPair& data) {
  return data.a->kind == Kind::target ? "The loss's target" : fmt::format("The input `{}`", data.a->slot);
}

bool explain_values(const DataPair& data, Finding& finding) {
  const Moments a = moments(data.tensors.a);
  const Moments b = moments(data.tensors.b);
  const std::string input = input_text(data);
  finding.evidence = {{"input", data.a->kind == Kind::target ? "target" : data.a->slot}};
  if (data.tensors.gap.fit == Gap::Fit::shape || data.tensors.gap.nonfinite_differs) {
    finding.summary = fmt::format("{} {}.", input, difference_text(data.tensors, false));
    finding.fix = data.tensors.gap.nonfinite_differs ? "find the sample that is not finite."
                                                     : "use the same batch size, padding and cropping in both runs.";
    return data.tensors.gap.nonfinite_differs;
  }
  finding.evidence.insert({{"mean_a", a.mean}, {"mean_b", b.mean}, {"std_a", a.deviation}, {"std_b", b.deviation}});
  const auto affine = scale_and_offset(a, b);
  if (affine && std::abs(affine->first - 1) < 1e-5 && affine->second == 0) {
    finding.summary = fmt::format("{} holds the same values in other places.", input);
    finding.fix = "check for a flip, a transpose, a shift or a shuffle that reaches this tensor and not the others.";
    return false;
  }
  if (affine) {
    const auto [scale, offset] = *affine;
    finding.summary = fmt::format("{} is a's times {}{}.", input, precise(scale),
                                  offset == 0 ? "" : fmt::format(", plus {}", precise(offset)));
    finding.evidence.insert({{"scale", scale}, {"offset", offset}});
    finding.fix = data.tensors.gap.integers ? "number the classes or tokens in b as in a."
                                            : "normalise b's data with a's constants.";
    return !data.tensors.gap.integers || a.count > 64;
  }
  finding.summary = fmt::format("{} has other values: mean {} and deviation {} in a, {} and {} in b.", input,
                                rough(a.mean), rough(a.deviation), rough(b.mean), rough(b.deviation));
  finding.fix = "compare the two runs' data sets, preprocessing and augmentation.";
  return false;
}

bool looks_like_noise(const Operand& operand) {
  const Moments x = moments(operand);
  const double slack = 4 / std::sqrt(x.count);
  return is_floating(operand.front().dtype) && std::abs(x.mean) < slack && std::abs(x.deviation - 1) < slack;
}

}  // namespace traindiff
