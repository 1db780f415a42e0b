// The loss is judged by its value, and more sharply by the gradient that it sends into the model.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "diagnose/generators.h"
#include "diagnose/operators.h"
#include "diagnose/ranks/factors.h"
#include "diagnose/rules/rules.h"
#include "diagnose/settings.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

struct Loss {
  double value = 0;
  double unit = kFloat32Unit;
  const Event* event = nullptr;
};

std::optional<Loss> loss_of(const std::vector<const MicroBatch*>& micro_batches, double scale) {
  Loss loss;
  for (const MicroBatch* micro_batch : micro_batches) {
    for (const Event* event : micro_batch->losses) {
      if (event->tensor->probes.size() != 1) return std::nullopt;
      loss = {loss.value + event->tensor->probes.front() / scale,
              std::max(loss.unit, rounding_unit(event->tensor->dtype)), event};
    }
  }
  return loss.event == nullptr ? std::nullopt : std::optional(loss);
}

struct Entry {
  const TensorPair* gradient = nullptr;  // the first that backward reaches
  const TensorPair* output = nullptr;    // what it is the gradient of
};

Entry entry_of(const PassPair& pass, bool parallel) {
  Entry entry;
  for (const CallPair& call : pass.calls) {
    for (const TensorPair& gradient : call.output_gradients) {
      const bool usable = parallel ? gradient.gap.measured() : gradient.gap.fit == Gap::Fit::grids;
      if (!usable || gradient.a.front().shape.empty()) continue;
      if (entry.gradient != nullptr && entry.gradient->time < gradient.time) continue;
      const auto output = std::ranges::find(call.outputs, gradient.slot, &TensorPair::slot);
      if (output != call.outputs.end()) entry = {&gradient, &*output};
    }
  }
  return entry;
}

// The innermost module that returns a scalar that differs: a model can compute its own loss, or a part of it.
std::optional<std::string_view> scalar_maker(const Inquiry& inquiry, const PassPair& pass) {
  const TensorPair* first = nullptr;
  std::optional<std::string_view> name;
  for (const CallPair& call : pass.calls) {
    for (const TensorPair& output : call.outputs) {
      const bool differs =
          output.a.front().shape.empty() && output.gap.error > tolerance(inquiry.forward, Gap{.count = 256});
      if (!differs || (first != nullptr && first->time < output.time)) continue;
      first = &output;
      name = call.a->name;
    }
  }
  return name;
}

std::optional<std::string> reduction(const MicroBatch& micro_batch) {
  const auto target = std::ranges::find(micro_batch.data, Kind::target, &Event::kind);
  return target == micro_batch.data.end() ? std::nullopt : text((*target)->attributes, "@reduction");
}

// Whether a factor on the loss is taken out again before the optimizer, as by a hand-made loss scale.
bool is_undone(const Inquiry& inquiry) {
  double distance = 0;
  double norm = 0;
  for (const ParameterPair& pair : inquiry.step.parameters) {
    if (!pair.applied) continue;
    distance = std::hypot(distance, pair.applied->distance);
    norm = std::hypot(norm, pair.applied->norm_a);
  }
  return norm > 0 &&
         distance / norm < std::min(0.05, kBackwardGain * std::sqrt(inquiry.forward.error + inquiry.forward.unit));
}

bool is_power_of_two(double value) {
  const double exponent = std::log2(std::abs(value));
  return std::abs(exponent - std::round(exponent)) < 1e-3;
}

class LossCase {
 public:
  LossCase(Inquiry& inquiry, const PassPair& pass, const Loss& a, const Loss& b)
      : inquiry_(inquiry),
        pass_(pass),
        a_(a),
        b_(b),
        entry_(entry_of(pass, inquiry.step.parallel())),
        incoming_(inquiry.forward) {
    incoming_.add(Incoming{.unit = std::max(a.unit, b.unit)});
    incoming_.gain = kBackwardGain;
    if (entry_.output == nullptr) {
      incoming_.add(Incoming{.error = inquiry.weight_error});
      incoming_.gain *= kOpaqueGain;
      return;
    }
    // A softmax turns an absolute error into a relative one, and a close fit leaves a small difference of large values.
    const double size = entry_.output->gap.rms();
    const double fit = std::clamp(std::abs(a.value) * static_cast<double>(pass.a.size()), 1e-6, 1.0);
    const double sharpness = std::max({1.0, size, size / std::sqrt(fit)}) / 4;
    incoming_.error = std::max(incoming_.error, sharpness * entry_.output->gap.error + kFloat32Unit / fit / 10);
  }

  void judge() {
    const Gap* gap = entry_.gradient == nullptr ? nullptr : &entry_.gradient->gap;
    if (gap != nullptr && (gap->nonfinite || gap->underflow > gap->unit)) gap = nullptr;
    const bool gradient_differs = gap != nullptr && differs(*gap);
    if (inquiry_.step.parallel()) {
      judge_in_parallel(gradient_differs ? gap : nullptr);
    } else if (gradient_differs && gap->norm_b > 0 && is_pure_factor(*gap, incoming_)) {
      judge_factor(1 + gap->scale);
    } else if (gradient_differs && (value_differs(1) || !inquiry_.leaves_no_mark(gap->error))) {
      // With an equal loss and no trace of other code in it, the fault is in a backward function.
      if (value_differs(1) || inquiry_.forward.low_precision() || pass_.joined() || a_.value != b_.value) report(gap);
    } else if (value_differs(1)) {
      if (gap == nullptr && a_.value != 0 && std::isfinite(b_.value / a_.value) && is_undone(inquiry_) &&
          !inquiry_.leaves_no_mark(1)) {
        judge_factor(b_.value / a_.value);
      } else {
        report(nullptr);
      }
    }
  }

 private:
  bool differs(const Gap& gap) const {
    const bool kinked = has_kink(loss_operators(*a_.event)) && inquiry_.forward.error > 0;
    return kinked ? is_fault_despite_flips(gap, incoming_, inquiry_.forward.error, false) : is_fault(gap, incoming_);
  }

  // To first order the loss moves by at most |gradient| times the change in the output.
  bool value_differs(double factor) const {
    if (std::isfinite(a_.value) != std::isfinite(b_.value)) return true;
    const double size = std::abs(a_.value);
    const double rounding = kForwardGain * kFloat32Unit + 4 * std::max(a_.unit, b_.unit);
    double allowed = size * (rounding + kForwardGain * inquiry_.forward.error);
    if (entry_.output != nullptr) {
      const Gap& output = entry_.output->gap;
      allowed = size * (rounding + 4 * inquiry_.forward.error + inquiry_.forward.unit) +
                entry_.gradient->gap.norm_a * (4 * std::max(output.distance, output.noise * output.norm_a) +
                                               (kForwardGain * kFloat32Unit + output.unit) * output.norm_a);
    } else {
      allowed += std::max(size, 1.0) *
                 tolerance({.error = incoming_.error, .unit = incoming_.unit, .gain = kForwardGain}, Gap{.count = 256});
    }
    return std::abs(b_.value / factor - a_.value) > allowed;
  }

  // Each rank's loss is a mean of its own, so the sum over ranks and its gradient are a count of them times a's. Only
  // the parameters' gradients show whether that is taken out. `gap` is that of the loss's gradient, if it differs.
  void judge_in_parallel(const Gap* gap) {
    const double slack = 1e-3 + (4 * incoming_.unit) + inquiry_.forward.error;
    const StepPair& step = inquiry_.step;
    const double ratio = gap == nullptr ? 1 : factor_of(*gap);
    const double fitted = ratio > 0 && std::isfinite(ratio) ? ratio : 1;
    const std::optional<double> counts = nearest_counts(fitted, slack, step);
    Gap rest;
    if (gap != nullptr) {
      Operand b = entry_.gradient->b;
      b.factor /= counts.value_or(fitted);
      rest = measure(entry_.gradient->a, b, pass_.order);
      if (gap->fit == Gap::Fit::norms) rest = by_norms(rest);
      rest.noise = gap->noise;
    }
    inquiry_.pass_factors[&pass_] = counts.value_or(fitted);
    const std::optional<double> value_counts = nearest_counts(b_.value / a_.value, std::max(slack, 0.02), step);
    b_.value /= value_counts.value_or(nearest_counts(fitted, 0.25, step).value_or(1));
    if (gap != nullptr && differs(rest) && !inquiry_.leaves_no_mark(rest.error)) {
      report(&rest);
    } else if (!counts && !is_undone(inquiry_)) {
      report(nullptr, fitted / nearest_counts(fitted, 0.25, step).value_or(1));
    } else if (value_differs(1) && !inquiry_.leaves_no_mark(1)) {
      report(nullptr);
    } else if (value_differs(1)) {
      Finding note = inquiry_.finding("loss.value", Phase::loss);
      note.summary = fmt::format(
          "The losses that backward starts from are {:.7g} in a and {:.7g} in b, and their gradients point the same "
          "way.",
          a_.value, b_.value);
      inquiry_.ledger.note(note);
    }
  }

  void judge_factor(double factor) {
    const double micro_batches = static_cast<double>(pass_.b.size()) / static_cast<double>(pass_.a.size());
    const auto near = [&](double other) { return std::abs(factor / other - 1) < 1e-3 + 2 * incoming_.unit; };
    const auto passes = static_cast<double>(inquiry_.step.b.backward_passes);
    const bool same_reduction = reduction(*pass_.a.front()) == reduction(*pass_.b.front());
    const bool by_count =
        same_reduction && (near(micro_batches) || near(1 / micro_batches) || near(passes) || near(1 / passes));
    Finding finding = inquiry_.finding("grad.scale", Phase::backward);
    finding.evidence = {{"factor", factor}};
    if (is_undone(inquiry_) && (by_count || (same_reduction && is_power_of_two(factor)) || !clips())) {
      finding.summary =
          fmt::format("b's loss is {} times a's, and the factor is taken out before the optimizer.", precise(factor));
      inquiry_.ledger.note(finding);
      inquiry_.pass_factors[&pass_] = inquiry_.loss_factor = factor;
      return;
    }
    if (by_count) {
      finding.summary = fmt::format(
          "b's gradients are {} times a's, which is what the number of micro-batches gives: {} in a and {} in b.",
          precise(factor), inquiry_.step.a.backward_passes, inquiry_.step.b.backward_passes);
      finding.fix = "divide each micro-batch's loss by the number of micro-batches, exactly once.";
    } else if (!value_differs(1)) {
      finding.summary = fmt::format("The losses agree, but the gradient that b's sends into the model is {} times a's.",
                                    precise(factor));
      finding.fix =
          "look for a gradient passed to backward, a hook on the model's output, or a term of the loss that is "
          "detached.";
    } else {
      report(nullptr, factor);
      return;
    }
    inquiry_.report(finding);
  }

  // Clipping hides a factor too, but only for as long as both runs are clipped.
  bool clips() const {
    return std::ranges::any_of(inquiry_.step.parameters, [](const ParameterPair& pair) {
      return pair.gradient && pair.applied && pair.applied->norm_a < 0.99 * pair.gradient->norm_a &&
             pair.applied->norm_b < 0.99 * pair.gradient->norm_b;
    });
  }

  void report(const Gap* gradient, std::optional<double> factor = std::nullopt) {
    Finding finding = inquiry_.finding("loss.value", Phase::loss, scalar_maker(inquiry_, pass_));
    finding.summary = fmt::format("The model's outputs {}, and the loss is {:.7g} in a and {:.7g} in b.",
                                  pass_.calls.empty() ? "were not recorded" : "agree", a_.value, b_.value);
    finding.evidence = {{"loss_a", a_.value}, {"loss_b", b_.value}};
    finding.fix = "compare the two loss functions: their terms, weights, ignored labels and targets.";
    if (pass_.calls.empty()) {
      finding.cause = "unexplained";
      finding.fix = "record both runs without compiling the whole step: its batch and its forward pass are hidden.";
    } else if (factor) {
      finding.summary += fmt::format(" Its gradient is {} times a's.", precise(*factor));
      finding.evidence.emplace("factor", *factor);
      finding.fix =
          "normalise b's loss as a's is: by the same count of samples, tokens or elements, and with the same weight.";
    } else if (gradient != nullptr) {
      finding.summary += fmt::format(" Its gradient differs by {}.", rough(gradient->error));
      if (pass_.joined())
        finding.fix = "weight each micro-batch by its share of the samples or tokens: a mean of means is not the mean.";
    } else if (entry_.gradient != nullptr) {
      finding.summary += " Its gradient at the model's output is the same.";
      finding.fix =
          "look for a term that only one run adds, or weights otherwise: a penalty on the weights, or an auxiliary "
          "loss.";
    }
    const auto settings = differing_settings(a_.event->attributes, b_.event->attributes);
    const auto reduction_a = reduction(*pass_.a.front());
    const auto reduction_b = reduction(*pass_.b.front());
    if (!settings.empty()) {
      blame_setting(settings.front(), "the loss", finding);
    } else if (factor && reduction_a && reduction_b && reduction_a != reduction_b) {
      blame_setting({"reduction", "reduction", *reduction_a, *reduction_b}, "the loss", finding);
    } else if (!factor) {
      blame_draws(finding);
    }
    if (settings.empty() && !factor) blame_target(finding);
    if (settings.empty() && !factor && finding.cause == "loss.value") {
      const double error = std::abs(b_.value - a_.value) / std::max(std::abs(a_.value), std::abs(b_.value));
      finding.site = Site{.error = gradient != nullptr    ? gradient->error
                                   : std::isfinite(error) ? error
                                                          : 1,
                          .unit = inquiry_.forward.unit};
    }
    inquiry_.report(finding);
  }

  // A target has no grid, so one that is mirrored passes for rounding until the loss shows otherwise.
  void blame_target(Finding& finding) const {
    const bool exact_so_far = inquiry_.forward.error == 0 && inquiry_.earlier_forward_error == 0;
    const bool moved = std::ranges::any_of(pass_.data, [&](const DataPair& data) {
      const Gap& gap = data.tensors.gap;
      return data.a->kind == Kind::target && gap.measured() && !gap.same_bits && (exact_so_far || gap.error == 0) &&
             data.a->tensor->dtype == data.b->tensor->dtype && data.a->tensor->shape == data.b->tensor->shape;
    });
    if (!moved) return;
    finding.cause = "data.values";
    finding.phase = Phase::data;
    finding.where.reset();
    finding.summary =
        "The loss's target has other values with the same sum and norm in each sample. " + finding.summary;
    finding.evidence.emplace("input", "target");
    finding.fix = "check for a flip, a transpose or a shift that reaches the target otherwise than the input.";
  }

  // A loss that samples, such as one with negative examples.
  void blame_draws(Finding& finding) const {
    const StepPair& step = inquiry_.step;
    if (entry_.output == nullptr) return;
    const Event* draw_a = draw_between(step.a, entry_.output->time, entry_.gradient->time);
    const Event* draw_b = draw_between(step.b, entry_.output->time_b, entry_.gradient->time_b);
    if (draw_a == nullptr || draw_b == nullptr || state_before(step.a, *draw_a) == state_before(step.b, *draw_b))
      return;
    finding.cause = "rng.stream";
    finding.summary += " The loss draws random numbers.";
    explain_streams(step, *draw_a, *draw_b, finding);
  }

  Inquiry& inquiry_;
  const PassPair& pass_;
  Loss a_;
  Loss b_;
  Entry entry_;
  Incoming incoming_;
};

}  // namespace

void judge_loss(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  // Where one run sums its micro-batches' losses before one backward pass, only the totals compare.
  const bool in_step = std::ranges::all_of(step.passes, [](const PassPair& pass) {
    return pass.joined() || pass.a.front()->losses.empty() == pass.b.front()->losses.empty();
  });
  std::vector<const MicroBatch*> all_a;
  std::vector<const MicroBatch*> all_b;
  for (const PassPair& pass : step.passes) {
    all_a.insert(all_a.end(), pass.a.begin(), pass.a.end());
    all_b.insert(all_b.end(), pass.b.begin(), pass.b.end());
  }
  for (const PassPair& pass : step.passes) {
    if (inquiry.faulted || !pass.trains()) continue;
    const auto a = loss_of(in_step ? pass.a : all_a, step.a.loss_scale);
    const auto b = loss_of(in_step ? pass.b : all_b, step.b.loss_scale);
    if (a && b) LossCase(inquiry, pass, *a, *b).judge();
  }
}

}  // namespace traindiff
