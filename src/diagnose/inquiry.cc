#include "diagnose/inquiry.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "align/ranks/ranks.h"

namespace traindiff {
namespace {

// A gradient this much smaller than the model's typical one is mostly what is left of cancelling terms.
constexpr double kSmallGradient = 0.01;
// Vectors cancel more often: a key's bias, or a bias before a normalisation, has a gradient of pure rounding.
constexpr double kSmallVectorGradient = 0.1;

// A fault shows in the gradient of the next parameter at about its own size.
constexpr double kFaintMark = 0.1;

// Weights that are further apart than this have parted, by a fault or by amplified rounding.
constexpr double kPartedWeights = 100 * kFloat32Unit;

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

Inquiry::Inquiry(const StepPair& step, const DiffOptions& options, Ledger& ledger)
    : step(step), options(options), ledger(ledger) {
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
  if (untreated > 0) treatment_ = std::min(1.0, std::sqrt(squares / untreated) * step.a.loss_scale);
  find_outcome();
}

void Inquiry::find_outcome() {
  const auto take = [&](const Gap& gap) {
    const bool known = gap.measured() && !gap.nonfinite_differs;
    outcome_ = std::max(outcome_.value_or(0), known ? gap.error : 1);
  };
  for (const ParameterPair& pair : step.parameters) {
    if (!pair.gradient || !gradient_counts(pair)) continue;
    if (!step.parallel()) {
      take(gradient_gap(pair, 1));
    } else if (pair.gradient->fit == Gap::Fit::grids && pair.gradient->norm_b > 0) {
      const Gap used = against_floor(
          measure_direction(*pair.a->gradient(), *pair.b->gradient(), pair.transposed, 1 / step.a.loss_scale), pair);
      const std::optional<Gap> untreated = untreated_gap(pair);
      take(untreated && untreated->error < used.error ? *untreated : used);
    }
  }
  if (outcome_) return;
  for (const PassPair& pass : step.passes) {
    for (const CallPair& call : pass.calls) {
      if (call.a->parent != nullptr) continue;
      for (const TensorPair& output : call.outputs) take(output.gap);
    }
  }
}

Finding Inquiry::finding(std::string cause, Phase phase, std::optional<std::string_view> where) const {
  return {.cause = std::move(cause),
          .step = step.index,
          .phase = phase,
          .where = where ? std::optional(std::string(*where)) : std::nullopt};
}

Ledger::Basis Inquiry::basis() const {
  return weight_error > kPartedWeights || !step.detailed() ? Ledger::Basis::blurred : Ledger::Basis::firm;
}

void Inquiry::report(Finding finding, const std::string& kind) {
  ledger.add(std::move(finding), kind, basis());
  faulted = true;
}

bool Inquiry::leaves_no_mark(double error) const {
  const Incoming rounding{.error = weight_error, .unit = unit_, .gain = kBackwardGain * kOpaqueGain};
  return outcome_ && *outcome_ < kFaintMark * error && *outcome_ <= tolerance(rounding, Gap{.count = 256});
}

const CallPair* Inquiry::host(std::string_view parameter) const {
  do {
    parameter = owner_of(parameter);
    if (const auto found = calls_.find(parameter); found != calls_.end()) return found->second;
  } while (!parameter.empty());
  return nullptr;
}

bool Inquiry::gradient_counts(const ParameterPair& pair) const {
  return pair.a->applied != nullptr || pair.b->applied != nullptr || (!step.a.has_optimizer && !step.b.has_optimizer);
}

std::optional<Gap> Inquiry::untreated_gap(const ParameterPair& pair) const {
  if (pair.a->untreated == nullptr || pair.b->untreated == nullptr || !pair.gradient) return std::nullopt;
  // The floor is a size among the gradients that the optimizer got.
  const double size = std::sqrt(pair.a->untreated->statistics.sum_squares);
  if (!(size > 0)) return std::nullopt;
  const Gap gap =
      measure_direction(*pair.a->untreated, *pair.b->untreated, pair.transposed, pair.gradient->norm_a / size);
  return gap.fit == Gap::Fit::grids ? std::optional(against_floor(gap, pair)) : std::nullopt;
}

Gap Inquiry::gradient_gap(const ParameterPair& pair, double factor) const {
  // With no optimizer to show it, nothing tells how the script scales the gradient before it uses it.
  if (step.parallel() && (pair.a->applied == nullptr || pair.b->applied == nullptr) && !is_result(step, pair)) {
    return against_floor(
        measure_direction(*pair.a->gradient(), *pair.b->gradient(), pair.transposed, 1 / step.a.loss_scale), pair);
  }
  const Gap gap = factor == 1 && pair.gradient ? *pair.gradient
                                               : measure(*pair.a->gradient(), *pair.b->gradient(), pair.transposed,
                                                         1 / step.a.loss_scale, 1 / (step.b.loss_scale * factor));
  return against_floor(gap, pair);
}

Gap Inquiry::against_floor(Gap gap, const ParameterPair& pair) const {
  const bool vector = squeezed(pair.a->weight().shape).size() <= 1;
  const CallPair* call = host(pair.a->name);
  double floor = kSmallGradient * gradient_rms_ * std::sqrt(static_cast<double>(gap.count));
  if (vector && call != nullptr && call->a->is_leaf() && !call->a->output_gradients.empty()) {
    // A bias's gradient sums the output's over rows, and its rounding is that of a sum of unrelated terms.
    const Fingerprint& terms = *call->a->output_gradients.front().tensor;
    floor = std::max(floor, treatment_ * std::sqrt(terms.statistics.sum_squares) / step.a.loss_scale);
  } else if (vector) {
    floor *= kSmallVectorGradient / kSmallGradient;
  }
  const double norm = std::max(gap.norm_a, gap.norm_b);
  if (norm >= floor) return gap;
  for (double* part : {&gap.error, &gap.median_error, &gap.rest, &gap.underflow, &gap.noise}) *part *= norm / floor;
  if (norm < kSmallVectorGradient * floor) gap.freedom = 0;  // too little is left to have a factor
  return gap;
}

}  // namespace traindiff
