#include "diagnose/measure/gradients.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "align/ranks/ranks.h"
#include "diagnose/measure/noise.h"

#include "diagnose/measure/weights.h"

namespace traindiff {
namespace {

// With b brought to a's size.
Gap measure_direction(const Fingerprint& a, const Fingerprint& b, bool transposed, double factor_a) {
  const Gap plain = measure(a, b, transposed, factor_a);
  const double factor = factor_of(plain);
  return plain.same_bits || !(factor > 0) || !std::isfinite(factor) ? plain
                                                                    : measure(a, b, transposed, factor_a, 1 / factor);
}

// A script that runs one backward pass, has its gradients reduced and updates nothing has computed them for themselves.
bool is_result(const StepPair& step, const ParameterPair& pair) {
  const auto is_final = [](const IndexedStep& run, const Parameter& parameter) {
    return parameter.updated == nullptr && parameter.gradient()->terms == 1 && run.ranks->missing.empty() &&
           std::cmp_less_equal(run.backward_passes, run.ranks->world_size) &&
           std::ranges::all_of(run.ranks->passes, [](const ranks::Pass& pass) { return pass.stage <= 0; });
  };
  return is_final(step.a, *pair.a) && is_final(step.b, *pair.b);
}

}  // namespace

ParameterGradients::ParameterGradients(const StepPair& step) : step_(step) {
  for (const PassPair& pass : step.passes) {
    for (const CallPair& call : pass.calls) {
      const auto [known, is_new] = calls_.try_emplace(call.a->name, &call);
      if (known->second->output_gradients.empty()) known->second = &call;
      for (const TensorPair& output : call.outputs) unit_ = std::max(unit_, output.gap.unit);
    }
  }
  double squares = 0;
  double count = 0;
  double untreated = 0;
  for (const ParameterPair& pair : step.parameters) {
    if (!pair.gradient) continue;
    if (pair.a->untreated != nullptr) untreated += pair.a->untreated->statistics.sum_squares;
    squares += pair.gradient->norm_a * pair.gradient->norm_a;
    count += static_cast<double>(pair.gradient->count);
  }
  if (count > 0) gradient_rms_ = std::sqrt(squares / count);
  if (untreated > 0) left_by_clipping_ = std::min(1.0, std::sqrt(squares / untreated) * step.a.loss_scale);
  find_worst_error();
}

void ParameterGradients::find_worst_error() {
  const auto take = [&](const Gap& gap) {
    const bool known = gap.measured() && !gap.nonfinite_differs;
    worst_error_ = std::max(worst_error_.value_or(0), known ? gap.error : 1);
  };
  for (const ParameterPair& pair : step_.parameters) {
    if (!pair.gradient || !is_used(pair)) continue;
    if (!step_.parallel()) {
      take(gap(pair, 1));
    } else if (pair.gradient->fit == Gap::Fit::grids && pair.gradient->norm_b > 0) {
      const Gap used = against_floor(
          measure_direction(*pair.a->gradient(), *pair.b->gradient(), pair.transposed, 1 / step_.a.loss_scale), pair);
      const std::optional<Gap> untreated = gap_before_reduction(pair);
      take(untreated && untreated->error < used.error ? *untreated : used);
    }
  }
  if (worst_error_) return;
  for (const PassPair& pass : step_.passes) {
    for (const CallPair& call : pass.calls) {
      if (call.a->parent != nullptr) continue;
      for (const TensorPair& output : call.outputs) take(output.gap);
    }
  }
}

bool ParameterGradients::show_no_trace_of(double error, double weight_error) const {
  const Incoming rounding{.error = weight_error, .unit = unit_, .gain = kBackwardGain * kOpaqueGain};
  return worst_error_ && *worst_error_ < kFaintTrace * error && *worst_error_ <= tolerance(rounding, kLargeTensor);
}

const CallPair* ParameterGradients::host(std::string_view parameter) const {
  do {
    parameter = owner_of(parameter);
    if (const auto found = calls_.find(parameter); found != calls_.end()) return found->second;
  } while (!parameter.empty());
  return nullptr;
}

bool ParameterGradients::is_used(const ParameterPair& pair) const {
  // An optimizer may step on copies that could not be traced to the parameter, and the script write them back.
  const auto is_trained = [](const Parameter& own) { return own.reaches_optimizer() || own.is_moved(); };
  return is_trained(*pair.a) || is_trained(*pair.b) || (!step_.a.has_optimizer && !step_.b.has_optimizer);
}

std::optional<Gap> ParameterGradients::gap_before_reduction(const ParameterPair& pair) const {
  if (pair.a->untreated == nullptr || pair.b->untreated == nullptr || !pair.gradient) return std::nullopt;
  // The floor is a size among the gradients that the optimizer got.
  const double size = std::sqrt(pair.a->untreated->statistics.sum_squares);
  if (!(size > 0)) return std::nullopt;
  const Gap gap =
      measure_direction(*pair.a->untreated, *pair.b->untreated, pair.transposed, pair.gradient->norm_a / size);
  return gap.fit == Gap::Fit::grids ? std::optional(against_floor(gap, pair)) : std::nullopt;
}

Gap ParameterGradients::gap(const ParameterPair& pair, double factor) const {
  // With no optimizer to show it, nothing tells how the script scales the gradient before it uses it.
  if (step_.parallel() && (pair.a->applied == nullptr || pair.b->applied == nullptr) && !is_result(step_, pair)) {
    return against_floor(
        measure_direction(*pair.a->gradient(), *pair.b->gradient(), pair.transposed, 1 / step_.a.loss_scale), pair);
  }
  const Gap gap = factor == 1 && pair.gradient ? *pair.gradient
                                               : measure(*pair.a->gradient(), *pair.b->gradient(), pair.transposed,
                                                         1 / step_.a.loss_scale, 1 / (step_.b.loss_scale * factor));
  return against_floor(gap, pair);
}

Gap ParameterGradients::against_floor(Gap gap, const ParameterPair& pair) const {
  const bool vector = squeezed(pair.a->weight().shape).size() <= 1;
  const CallPair* call = host(pair.a->name);
  double floor = kCancelledGradient * gradient_rms_ * std::sqrt(static_cast<double>(gap.count));
  if (vector && call != nullptr && call->a->is_leaf() && !call->a->output_gradients.empty()) {
    // A bias's gradient sums the output's over rows, and its rounding is that of a sum of unrelated terms.
    const Fingerprint& terms = *call->a->output_gradients.front().tensor;
    floor = std::max(floor, left_by_clipping_ * std::sqrt(terms.statistics.sum_squares) / step_.a.loss_scale);
  } else if (vector) {
    floor *= kCancelledVectorGradient / kCancelledGradient;
  }
  const double norm = std::max(gap.norm_a, gap.norm_b);
  if (norm >= floor) return gap;
  for (double* part : {&gap.error, &gap.median_error, &gap.rest, &gap.underflow, &gap.noise}) *part *= norm / floor;
  if (norm < kCancelledVectorGradient * floor) gap.freedom = 0;  // too little is left to have a factor
  return gap;
}

}  // namespace traindiff
