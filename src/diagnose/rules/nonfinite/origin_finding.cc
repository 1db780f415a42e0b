#include "diagnose/rules/nonfinite/origin_finding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/measure/spans.h"
#include "diagnose/wording.h"
#include "finding/words.h"

namespace traindiff::rules::nonfinite_origin {
namespace {

struct Explanation {
  std::string kind;
  std::string why;
  Fix fix;
};

// Operators with a point at which they, or their derivatives, are not finite. Autograd's names, then the operators'.
struct Pole {
  std::string_view kind;
  std::string_view operators;
  std::string_view what;
  std::string_view fix;
};
constexpr auto kKnownPoles = std::to_array<Pole>({
    {"log", "Log Log2 Log10 Log1P Xlogy Logit log log_ log2 log10 log1p xlogy logit", "a logarithm of zero or less",
     "clamp the logarithm's argument from below, or use a fused form such as log_softmax"},
    {"root", "Sqrt Rsqrt Std Acos Asin Atanh sqrt sqrt_ rsqrt std acos asin atanh", "a root at zero or below",
     "add an epsilon under the root, not after it, since its slope at zero is infinite"},
    {"division", "Div Reciprocal div div_ reciprocal", "a division by zero",
     "add an epsilon to the divisor, or clamp it"},
    {"overflow", "Exp Expm1 Cosh Sinh exp exp_ expm1 cosh sinh", "an exponential that overflows",
     "subtract the largest value before the exponential, or use logsumexp"},
});

constexpr double kSmallestFloat16 = 6e-8;
// The square of a larger value overflows float16.
constexpr double kRootOfLargestFloat16 = 256;

std::string values_text(const Fingerprint& tensor) {
  const Statistics& values = tensor.statistics;
  if (values.count == 1) return values.nans > 0 ? "a NaN" : "an Inf";
  const std::string nans = values.nans > 0 ? fmt::format("{} NaN", values.nans) : "";
  const std::string infs = values.infs > 0 ? fmt::format("{}{} Inf", nans.empty() ? "" : " and ", values.infs) : "";
  return fmt::format("{}{} among {} {} values", nans, infs, values.count, dtype_name(tensor.dtype));
}

bool is_narrow(DType dtype) {
  return dtype == DType::float16 || dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2;
}

Explanation overflow_of(DType dtype) {
  if (dtype == DType::float16) {
    return {"fp16_overflow", "float16 overflows past 65504.",
            "run it in float32 or bfloat16, or scale its values down first."};
  }
  if (is_narrow(dtype)) {
    return {"fp8_overflow",
            fmt::format("{} overflows past {}.", dtype_name(dtype), dtype == DType::float8_e5m2 ? 57344 : 448),
            "scale the tensor by its largest value before the cast, and clamp it; or keep this layer in bfloat16."};
  }
  return {"overflow", fmt::format("Its values outgrow {}.", dtype_name(dtype)),
          "normalise its input, and look for what has let the values grow."};
}

double largest_input(const NonfiniteOrigin& origin, const IndexedStep& step) {
  double largest = 0;
  const auto take = [&](const std::vector<Slot>& slots) {
    for (const Slot& slot : slots) {
      const Statistics& values = slot.tensor->statistics;
      if (is_floating(slot.tensor->dtype) && values.max > 0)
        largest = std::max(largest, values.max);  // a mask is at most 0
    }
  };
  if (origin.call != nullptr) take(origin.call->inputs);
  for (const MicroBatch& pass : step.micro_batches) {
    for (const Call* call : pass.calls) {
      if (call->parent == origin.call && call->end < origin.time) take(call->outputs);
    }
  }
  return largest;
}

bool has_softmax(const NonfiniteOrigin& origin, const std::string& operators) {
  const std::string names =
      operators + (origin.call != nullptr && origin.operation == nullptr ? origin.call->class_name() : "");
  return names.find("oftmax") != std::string::npos || names.find("ttention") != std::string::npos;
}

bool has_mask(const NonfiniteOrigin& origin) {
  const auto masks = [](const Slot& slot) {
    return slot.tensor->statistics.infs > 0 || slot.tensor->dtype == DType::boolean;
  };
  return uses_any(origin.operators, "MaskedFill Where Triu Tril") ||
         (origin.call != nullptr && std::ranges::any_of(origin.call->inputs, masks));
}

std::optional<Explanation> by_poles(const std::string& operators, bool is_certain) {
  std::vector<const Pole*> poles;
  std::vector<std::string_view> suspects;
  for (const Pole& pole : kKnownPoles) {
    if (!uses_any(operators, pole.operators)) continue;
    poles.push_back(&pole);
    suspects.push_back(pole.what);
  }
  if (poles.empty() && uses_any(operators, "Pow pow"))
    poles = {&kKnownPoles[1]}, suspects = {"a power with a fraction, of zero or less"};
  if (poles.empty()) return std::nullopt;
  return Explanation{
      poles.size() == 1 ? std::string(poles.front()->kind) : "log_root_or_division",
      fmt::format("{} {}.", is_certain ? "That is" : "By its operators, that is", fmt::join(suspects, ", or ")),
      {std::string(poles.front()->fix) + ".", poles.size() == 1 ? Action() : action::FindOperator{}}};
}

Explanation of_code(const NonfiniteOrigin& origin, const IndexedStep& step) {
  const Fingerprint& made = *origin.tensor;
  const std::string operators = origin.operation != nullptr ? " " + origin.operation->name + " " : origin.operators;
  const bool in_forward = origin.phase() != Phase::backward;
  const double largest = largest_input(origin, step);
  const bool has_large_inputs = largest >= (is_narrow(made.dtype) ? kRootOfLargestFloat16 / 4 : 1e18);
  if (is_near_overflow(made) || (made.dtype != DType::float16 && is_narrow(made.dtype))) return overflow_of(made.dtype);
  if (in_forward && made.statistics.nans > 0 && has_softmax(origin, operators)) {
    // Scores that are only multiplied have no mask.
    const bool has_only_products = uses_any(operators, "Softmax") && uses_any(operators, "Mm Bmm") &&
                                   !uses_any(operators, "Add Sub Baddbmm Log IndexPut") && !has_mask(origin);
    if (has_large_inputs || has_only_products) return overflow_of(made.dtype);
    if (has_mask(origin) || origin.operation != nullptr || !uses_any(operators, "Log Sqrt Rsqrt")) {
      return {"masked_softmax",
              "A softmax gives that for a row that is -Inf throughout, as when every position is masked.",
              "leave one position of each row unmasked, drop samples that are all padding, or mask with the type's "
              "lowest finite value."};
    }
  }
  if (origin.part == NonfiniteOrigin::Part::loss && uses_any(operators, "NllLoss NllLoss2D") &&
      !uses_any(operators, "Log") && made.statistics.nans > 0) {
    return {"division", "A mean over no targets gives that, as when all of a batch's are the ignored index.",
            "leave out batches with no target, or divide a summed loss by a count of at least 1."};
  }
  if (has_large_inputs && uses_any(operators, "Pow Mul Bmm Mm Addmm pow mul bmm mm addmm"))
    return overflow_of(made.dtype);
  if (auto pole = by_poles(operators, origin.operation != nullptr)) return *pole;
  if (made.dtype == DType::float16 && made.statistics.infs > 0) return overflow_of(made.dtype);
  if (in_forward && uses_any(operators, "ToCopy") && largest > 448) {
    return {"overflow",
            fmt::format("It casts values as large as {:.3g}, which float8{} can't hold.", largest,
                        largest > 65504 ? " and float16" : ""),
            "scale and clamp the values before the cast, or keep this layer in bfloat16."};
  }
  return {"unknown", "", {"look at that code for a logarithm, a root, a division or a cast.", action::FindOperator{}}};
}

Explanation of_update(const NonfiniteOrigin& origin, const IndexedStep& step) {
  const auto parameter = std::ranges::find(step.parameters, origin.name, &Parameter::name);
  const Attributes settings = parameter->group != nullptr ? parameter->group->attributes : Attributes();
  if (const Fingerprint* applied = parameter->applied_gradient(); applied != nullptr && is_bad(*applied)) {
    return {"gradient_handling", "Its gradient was finite after backward, and no longer when the optimizer got it.",
            "look at the code between the two, such as clipping or scaling by a norm that is zero."};
  }
  const std::optional<double> eps = number(settings, "eps");
  if (eps && (*eps == 0 || (origin.tensor->dtype == DType::float16 && *eps < kSmallestFloat16))) {
    return {"division",
            fmt::format("The optimizer's eps of {} is zero in {}, so a zero gradient is divided by zero.",
                        precise(*eps), dtype_name(origin.tensor->dtype)),
            "keep the weights in float32 and use autocast, or raise eps."};
  }
  const std::optional<double> rate = number(settings, "lr");
  if (rate && (!std::isfinite(*rate) || is_near_overflow(*origin.tensor)))
    return {"learning_rate", fmt::format("The learning rate is {}.", precise(*rate)),
            "lower the learning rate, and check its schedule."};
  return {"update", "", "check the optimizer's settings and any state that it has loaded."};
}

std::string maker_text(const NonfiniteOrigin& origin) {
  std::string code =
      origin.call == nullptr
          ? (origin.part == NonfiniteOrigin::Part::forward ? "the code between the models' calls" : "the loss's code")
      : origin.call->has_children ? "the own code of " + module_text(*origin.call)
                                  : module_text(*origin.call);
  if (origin.operation == nullptr) return code;
  return fmt::format("{} at {}, in {},", origin.operation->name,
                     text(origin.operation->attributes, "@source").value_or(""), code);
}

}  // namespace

Finding describe_origin(const NonfiniteOrigin& origin, const IndexedStep& step, bool modules_seen) {
  using Part = NonfiniteOrigin::Part;
  Finding finding{.cause = Cause::nonfinite_origin, .phase = origin.phase()};
  if (!origin.located) {
    finding.summary = origin.part == Part::forward ? "The forward pass turns a finite batch into NaN or Inf."
                      : origin.part == Part::loss  ? "The model's output is finite, and the loss is not."
                      : origin.part == Part::update
                          ? "The gradients are finite, and the weights are not after the update."
                          : "The loss is finite, and the gradients are not.";
    finding.evidence = {{"kind", "unknown"}};
    return finding;
  }
  const std::string values = values_text(*origin.tensor);
  Explanation explanation;
  if (origin.part == Part::weights) {
    finding.where = origin.name;
    finding.summary = fmt::format("It has {} before the step uses it.", values);
    explanation = {"weights", "",
                   "check the checkpoint that it was loaded from, and that it is initialised: memory from `empty` "
                   "holds anything."};
  } else if (origin.part == Part::data) {
    finding.summary = fmt::format("{} has {}.", origin.name, values);
    explanation = {"data", "", "find those samples in the data set or its preprocessing, and drop or repair them."};
  } else if (origin.part == Part::received) {
    finding.summary = fmt::format("It got {} from a rank that shows no origin, or was not recorded.", values);
    explanation = {"unknown", "", "record every rank."};
  } else if (origin.part == Part::update) {
    finding.where = origin.name;
    finding.summary = fmt::format("The update leaves {} in it.", values);
    explanation = of_update(origin, step);
  } else {
    const std::vector<const Call*> fused = fused_calls(step, origin.time);
    if (const Call* call = fused.empty() ? origin.call : common_caller(fused)) finding.where = std::string(call->name);
    const std::string maker = fused.empty()       ? maker_text(origin)
                              : fused.size() == 1 ? span_text(fused)
                                                  : span_text(fused) + ",";
    finding.summary =
        finding.phase == Phase::backward
            ? fmt::format(
                  "The loss is finite, and the backward pass of {} is the first to give a gradient that is not: {}{}.",
                  maker, values, origin.name.empty() ? "" : " of " + origin.name)
            : fmt::format("From finite values, {} makes {}.", maker, values);
    explanation = of_code(origin, step);
    if (origin.has_unseen_targets) {
      finding.summary = fmt::format("The model's output is finite, and the loss is {}.", values);
      explanation.why =
          explanation.why.empty()
              ? "Its targets, if it has any, were not seen."
              : "Its targets, if it has any, were not seen, and may hold one. If they don't: " + explanation.why;
      explanation.fix = "check the loss's targets for NaN and Inf. If they are finite, " + explanation.fix;
    }
    if (fused.size() > 1 || (origin.call != nullptr && origin.call->opaque && modules_seen)) {
      explanation = {"compiled", fused.empty() ? "It is compiled, so no module inside it was seen." : "",
                     "record it without compilation. If that run stays finite, the fault is the compiled code's own."};
    }
  }
  if (!explanation.why.empty()) finding.summary += " " + explanation.why;
  if (origin.is_ignored_by_loss)
    finding.summary += " The loss leaves those values out and is finite, but backward carries them to the gradients.";
  finding.fix = explanation.fix;
  finding.evidence = {{"kind", explanation.kind}, {"dtype", std::string(dtype_name(origin.tensor->dtype))}};
  if (origin.operation != nullptr)
    finding.evidence.insert(
        {{"operator", origin.operation->name}, {"source", text(origin.operation->attributes, "@source").value_or("")}});
  return finding;
}

}  // namespace traindiff::rules::nonfinite_origin
