#include "diagnose/health/origin.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "diagnose/operators.h"
#include "trace/split.h"

namespace traindiff::health {
namespace {

using Stage = Origin::Stage;

// They put an Inf in on purpose.
constexpr std::string_view kMasking =
    "MaskedFill Where Triu Tril Fill IndexPut masked_fill masked_fill_ where triu tril full full_like fill_ new_full "
    "scalar_tensor";
// They make one from a zero.
constexpr std::string_view kPoles = "Log Log2 Log10 Log1P Div Reciprocal Rsqrt Exp Expm1 Pow";

// An additive mask holds only zeros beside its Infs, and so does the logarithm of a boolean one.
bool is_mask(const Fingerprint& tensor) {
  const Statistics& values = tensor.statistics;
  return values.nans == 0 && values.zeros > 0 && values.min == 0 && values.max == 0;
}

bool is_suspect(const Fingerprint& tensor) { return is_bad(tensor) && !is_mask(tensor); }

bool holds(const Call& call, std::string_view name) {
  if (owner_of(name) == call.name) return true;
  return !call.has_children && (call.name.empty() || name.starts_with(std::string(call.name) + "."));
}

// A tensor on the way back: an output of `call`, or an input of it.
struct Trail {
  const Call* call = nullptr;
  const Slot* slot = nullptr;
  bool is_output = false;

  // The code that may have made it.
  const Call* scope() const { return is_output ? call : call->parent; }
};

// What that code had to work with. An equal tensor comes first, then a NaN, then an Inf, and the latest of each.
std::optional<Trail> worst_source(const MicroBatch& pass, const Call* scope, const Fingerprint& made, size_t time) {
  std::optional<Trail> worst;
  const auto rank = [&](const Slot& slot) {
    return std::tuple(slot.tensor->hash == made.hash, slot.tensor->statistics.nans > 0, slot.time);
  };
  const auto consider = [&](const Call* call, const std::vector<Slot>& slots, bool is_output) {
    for (const Slot& slot : slots) {
      // No arithmetic turns a NaN into an Inf.
      const bool can_cause = made.statistics.nans > 0 || slot.tensor->statistics.infs > 0;
      if (slot.time < time && can_cause && is_suspect(*slot.tensor) && (!worst || rank(slot) > rank(*worst->slot)))
        worst = {call, &slot, is_output};
    }
  };
  if (scope != nullptr) consider(scope, scope->inputs, false);
  for (const Call* call : pass.calls) {
    if (call->parent == scope) consider(call, call->outputs, true);
  }
  return worst;
}

const Event* first_bad_operation(const Call& call, size_t time, const IndexedStep& step) {
  const auto before = [&](const Event* event) { return step.time_of(*event) < time; };
  const Event* found = nullptr;
  for (const Event* event : call.operations | std::views::take_while(before)) {
    if (is_suspect(*event->tensor)) found = event;
  }
  const Event* nan_maker = nullptr;
  while (found != nullptr) {
    if (found->tensor->statistics.nans > 0) nan_maker = found;
    const std::vector<std::string> inputs = split(text(found->attributes, "@inputs").value_or(""), " ");
    const Event* source = nullptr;
    for (const Event* event : call.operations) {
      if (event == found) break;
      const auto made = event->attributes.find("@number");
      const bool feeds = made != event->attributes.end() && std::ranges::count(inputs, to_string(made->second)) > 0;
      if (feeds && is_suspect(*event->tensor) && (source == nullptr || event->tensor->statistics.nans > 0))
        source = event;
    }
    if (source == nullptr) break;
    found = source;
  }
  if (found == nullptr || nan_maker == nullptr || found == nan_maker) return found;
  const bool masks = uses_any(" " + found->name + " ", kMasking) ||
                     (found->name.starts_with("add") && !is_near_overflow(*found->tensor));
  return masks && !is_near_overflow(*found->tensor) ? nan_maker : found;
}

std::optional<Origin> bad_weight(const IndexedStep& step, const Call* call) {
  for (const auto* list : {&step.parameters, &step.buffers}) {
    for (const Parameter& each : *list) {
      if (is_bad(each.weight(), list == &step.parameters) && (call == nullptr || holds(*call, each.name)))
        return Origin{
            .stage = Stage::weights, .located = true, .tensor = &each.weight(), .name = std::string(each.name)};
    }
  }
  return std::nullopt;
}

std::optional<Origin> bad_data(const IndexedStep& step, const MicroBatch& pass, Kind kind, const Fingerprint* same) {
  for (const Event* event : pass.data) {
    if (event->kind != kind || !is_suspect(*event->tensor) || (same != nullptr && same->hash != event->tensor->hash))
      continue;
    return Origin{.stage = event->attributes.contains("@received") ? Stage::received : Stage::data,
                  .time = step.time_of(*event),
                  .located = true,
                  .tensor = &*event->tensor,
                  .name = kind == Kind::target ? "The loss's target" : "The batch's " + event->slot};
  }
  return std::nullopt;
}

bool makes_inf_by_mistake(const Origin& origin) {
  if (is_near_overflow(*origin.tensor) || origin.tensor->statistics.infs == origin.tensor->statistics.count)
    return true;
  if (uses_any(origin.operators, kMasking)) return false;
  // A mask that is not filled in is added, so code that only casts and scales has none.
  if (uses_any(origin.operators, "ToCopy") && !uses_any(origin.operators, "Add Sub Baddbmm")) return true;
  const auto has_mask = [](const Slot& slot) { return is_bad(*slot.tensor) && is_mask(*slot.tensor); };
  if (origin.call != nullptr && std::ranges::any_of(origin.call->inputs, has_mask)) return false;
  const bool is_product =
      origin.call != nullptr && origin.call->is_leaf() && uses_any(origin.operators, "Addmm Mm Convolution");
  return origin.call == nullptr || is_product ||
         (uses_any(origin.operators, kPoles) && !uses_any(origin.operators, "Bmm"));
}

// `end` is the loss or a top-level output, and `call` the module that returned it.
Origin follow(const IndexedStep& step, const MicroBatch& pass, Origin end) {
  std::optional<Origin> nan_maker;
  while (true) {
    if (end.tensor->statistics.nans > 0) nan_maker = end;
    const std::optional<Trail> source = worst_source(pass, end.call, *end.tensor, end.time);
    if (!source) break;
    const Call* scope = source->scope();
    end = {.time = source->slot->time,
           .located = true,
           .call = scope,
           .tensor = source->slot->tensor,
           .operators = scope != nullptr ? scope->operators : ""};
  }
  if (end.call == nullptr) {
    const bool is_loss = end.stage == Stage::loss;
    if (auto data = bad_data(step, pass, is_loss ? Kind::target : Kind::batch, is_loss ? nullptr : end.tensor))
      return *data;
    if (auto weight = bad_weight(step, nullptr)) return *weight;
  } else if (auto weight = bad_weight(step, end.call)) {
    return *weight;
  }
  if (nan_maker && end.tensor->statistics.nans == 0 && !makes_inf_by_mistake(end)) end = *nan_maker;
  if (end.call != nullptr) end.operation = first_bad_operation(*end.call, end.time, step);
  if (end.operation != nullptr) end.tensor = &*end.operation->tensor;
  return end;
}

const Event* bad_loss(const MicroBatch& pass) {
  const auto found = std::ranges::find_if(pass.losses, [](const Event* loss) {
    return loss->tensor && loss->tensor->statistics.count == 1 && is_bad(*loss->tensor);
  });
  return found == pass.losses.end() ? nullptr : *found;
}

std::optional<Origin> in_detail(const IndexedStep& step, const MicroBatch& pass) {
  if (const Event* loss = bad_loss(pass)) {
    return follow(step, pass,
                  {.stage = Stage::loss,
                   .time = step.time_of(*loss),
                   .located = true,
                   .tensor = &*loss->tensor,
                   .operators = loss_operators(*loss)});
  }
  const auto is_scalar = [](const Event* loss) { return loss->tensor && loss->tensor->statistics.count == 1; };
  if (std::ranges::any_of(pass.losses, is_scalar)) return std::nullopt;
  for (const Call* call : pass.calls) {
    const auto result =
        std::ranges::find_if(call->outputs, [](const Slot& slot) { return is_floating(slot.tensor->dtype); });
    if (call->parent == nullptr && result != call->outputs.end() && is_bad(*result->tensor, false))
      return follow(step, pass,
                    {.time = result->time,
                     .located = true,
                     .call = call,
                     .tensor = result->tensor,
                     .operators = call->operators});
  }
  return std::nullopt;
}

std::optional<Origin> in_brief(const IndexedStep& step, const MicroBatch& pass) {
  const Event* loss = bad_loss(pass);
  std::optional<double> result;
  for (const Event* total : step.all(Kind::total)) {
    if (total->name == "forward" && total->micro_batch == pass.number && std::isfinite(result.value_or(0)))
      result = number(total->attributes, "@norm");
  }
  if (loss == nullptr && (!pass.losses.empty() || !std::isnan(result.value_or(0)))) return std::nullopt;
  if (!std::isfinite(result.value_or(NAN))) {
    if (auto data = bad_data(step, pass, Kind::batch, nullptr)) return data;
  }
  if (auto data = bad_data(step, pass, Kind::target, nullptr)) return data;
  return Origin{.stage = std::isfinite(result.value_or(NAN)) ? Stage::loss : Stage::forward, .time = pass.begin};
}

// The code that took the output whose gradient is the first bad one.
const Call* consumer_of(const MicroBatch& pass, const Call* maker, const Slot& gradient) {
  const auto output = std::ranges::find(maker->outputs, gradient.name, &Slot::name);
  if (output == maker->outputs.end()) return maker->parent;
  const auto is_it = [&](const Slot& slot) { return slot.tensor->hash == output->tensor->hash; };
  while (maker->parent != nullptr && std::ranges::any_of(maker->parent->outputs, is_it)) maker = maker->parent;
  const Call* consumer = maker->parent;
  for (const Call* call : pass.calls) {
    // Where a call has its inputs' gradients, they came first and were finite.
    const bool may_be = call->begin > maker->end && call->parent == consumer && call->input_gradients.empty() &&
                        !call->output_gradients.empty();
    if (may_be && std::ranges::any_of(call->inputs, is_it)) consumer = call;
  }
  return consumer;
}

}  // namespace

Phase Origin::phase() const {
  constexpr std::array kPhases = {Phase::setup,    Phase::data,     Phase::forward, Phase::loss,
                                  Phase::backward, Phase::backward, Phase::update,  Phase::forward};
  return kPhases.at(static_cast<size_t>(stage));
}

bool is_bad(const Fingerprint& tensor, bool or_inf) {
  return tensor.statistics.nans > 0 || (or_inf && tensor.statistics.infs > 0);
}

bool is_near_overflow(const Fingerprint& tensor) {
  const double largest = std::max(std::abs(tensor.statistics.min), std::abs(tensor.statistics.max));
  switch (tensor.dtype) {
    case DType::float8_e4m3fn:
      return largest >= 448 / 4.0;
    case DType::float8_e5m2:
    case DType::float16:
      return largest >= 65504 / 4.0;
    default:
      return largest >= 1e30;
  }
}

bool uses_any(const std::string& operators, std::string_view names) {
  return std::ranges::any_of(split(names, " "), [&](const std::string& name) {
    return operators.find(" " + name + " ") != std::string::npos;
  });
}

std::optional<Origin> forward_origin(const IndexedStep& step) {
  for (const MicroBatch& pass : step.micro_batches) {
    if (auto origin = step.step().detailed ? in_detail(step, pass) : in_brief(step, pass)) return origin;
  }
  return std::nullopt;
}

Origin backward_origin(const IndexedStep& step) {
  std::optional<Origin> first;
  for (const MicroBatch& pass : step.micro_batches) {
    const auto consider = [&](const Slot& slot, const auto& maker) {
      if (!is_bad(*slot.tensor) || (first && first->time < slot.time)) return;
      const Call* call = maker();
      first = {.stage = Stage::backward, .time = slot.time, .located = true, .call = call, .tensor = slot.tensor};
      const bool has_loss =
          !pass.losses.empty() && pass.losses.front()->tensor && pass.losses.front()->tensor->statistics.count == 1;
      if (call == nullptr && !has_loss) first->stage = Stage::received;
      first->operators = call != nullptr ? call->operators : has_loss ? loss_operators(*pass.losses.front()) : "";
    };
    for (const Call* call : pass.calls) {
      for (const Slot& slot : call->input_gradients) consider(slot, [&] { return call; });
      for (const Slot& slot : call->output_gradients) consider(slot, [&] { return consumer_of(pass, call, slot); });
    }
  }
  if (first) return *first;
  // Backward runs through the parameters from the last to the first.
  for (const Parameter& parameter : step.parameters | std::views::reverse) {
    if (parameter.gradient() == nullptr || !is_bad(*parameter.gradient())) continue;
    Origin origin{
        .stage = Stage::gradient, .located = true, .tensor = parameter.gradient(), .name = std::string(parameter.name)};
    for (const MicroBatch& pass : step.micro_batches) {
      for (const Call* call : pass.calls) {
        if (holds(*call, parameter.name)) origin.call = call;
      }
    }
    if (origin.call != nullptr) origin.operators = origin.call->operators;
    return origin;
  }
  return {.stage = Stage::gradient};
}

Origin update_origin(const IndexedStep& step) {
  if (auto weight = bad_weight(step, nullptr)) return *weight;
  for (const Parameter& parameter : step.parameters) {
    if (parameter.updated != nullptr && is_bad(*parameter.updated))
      return {
          .stage = Stage::update, .located = true, .tensor = parameter.updated, .name = std::string(parameter.name)};
  }
  return {.stage = Stage::update};
}

}  // namespace traindiff::health
