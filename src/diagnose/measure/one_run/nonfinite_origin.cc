#include "diagnose/measure/one_run/nonfinite_origin.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <unordered_map>
#include <vector>

#include "diagnose/measure/operators.h"
#include "diagnose/measure/spans.h"
#include "strings/split.h"

namespace traindiff {
namespace {

using Part = NonfiniteOrigin::Part;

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

// What one piece of code had to work with that was not finite: its inputs, and its children's outputs.
class Sources {
 public:
  void add(const Call* call, bool is_output) {
    for (const Slot& slot : is_output ? call->outputs : call->inputs) {
      if (!is_suspect(*slot.tensor)) continue;
      const Trail trail{call, &slot, is_output};
      const Statistics& values = slot.tensor->statistics;
      equal_[slot.tensor->hash].emplace(slot.time, trail);
      if (values.nans > 0) with_nans_.emplace(slot.time, trail);
      if (values.infs > 0) with_infs_.emplace(slot.time, trail);
      if (values.nans > 0 && values.infs > 0) with_both_.emplace(slot.time, trail);
    }
  }

  // An equal tensor comes first, then a NaN, then an Inf, and the latest of each.
  std::optional<Trail> worst(const Fingerprint& made, size_t time) {
    // No arithmetic turns a NaN into an Inf.
    for (const ByTime* trails :
         {&equal_[made.hash], made.statistics.nans > 0 ? &with_nans_ : &with_both_, &with_infs_}) {
      if (const auto next = trails->lower_bound(time); next != trails->begin()) return std::prev(next)->second;
    }
    return std::nullopt;
  }

 private:
  using ByTime = std::map<size_t, Trail>;

  std::unordered_map<uint64_t, ByTime> equal_;
  ByTime with_nans_;
  ByTime with_infs_;
  ByTime with_both_;
};

// By the call whose code had them; null stands for the script.
std::unordered_map<const Call*, Sources> sources_in(const MicroBatch& pass) {
  std::unordered_map<const Call*, Sources> sources;
  for (const Call* call : pass.calls) {
    sources[call].add(call, false);
    sources[call->parent].add(call, true);
  }
  return sources;
}

// Fused code has had tensors that were not recorded, so the way back goes on at any earlier one of a compiled call.
Sources compiled_sources_in(const MicroBatch& pass) {
  Sources sources;
  for (const Call* call : pass.calls) {
    if (!call->compiled()) continue;
    sources.add(call, false);
    sources.add(call, true);
  }
  return sources;
}

const Event* first_bad_operation(const Call& call, size_t time, const IndexedStep& step) {
  const auto before = [&](const Event* event) { return step.time_of(*event) < time; };
  const Event* found = nullptr;
  std::multimap<std::string, const Event*> by_number;
  for (const Event* event : call.operations | std::views::take_while(before)) {
    if (!is_suspect(*event->tensor)) continue;
    found = event;
    if (const auto made = event->attributes.find("@number"); made != event->attributes.end())
      by_number.emplace(to_string(made->second), event);
  }
  const Event* nan_maker = nullptr;
  while (found != nullptr) {
    if (found->tensor->statistics.nans > 0) nan_maker = found;
    std::set<const Event*> feeding;
    for (const std::string& input : split(text(found->attributes, "@inputs").value_or(""), " ")) {
      for (auto [each, end] = by_number.equal_range(input); each != end && each->second < found; ++each)
        feeding.insert(each->second);
    }
    const Event* source = nullptr;
    for (const Event* event : feeding) {
      if (source == nullptr || event->tensor->statistics.nans > 0) source = event;
    }
    if (source == nullptr) break;
    found = source;
  }
  if (found == nullptr || nan_maker == nullptr || found == nan_maker) return found;
  const bool masks = uses_any(" " + found->name + " ", kMasking) ||
                     (found->name.starts_with("add") && !is_near_overflow(*found->tensor));
  return masks && !is_near_overflow(*found->tensor) ? nan_maker : found;
}

std::optional<NonfiniteOrigin> bad_weight(const IndexedStep& step, const Call* call) {
  for (const auto* list : {&step.parameters, &step.buffers}) {
    for (const Parameter& each : *list) {
      if (is_bad(each.weight(), list == &step.parameters) && (call == nullptr || holds(*call, each.name)))
        return NonfiniteOrigin{
            .part = Part::weights, .located = true, .tensor = &each.weight(), .name = std::string(each.name)};
    }
  }
  return std::nullopt;
}

std::optional<NonfiniteOrigin> bad_data(const IndexedStep& step, const MicroBatch& pass, Kind kind,
                                        const Fingerprint* same) {
  for (const Event* event : pass.data) {
    if (event->kind != kind || !is_suspect(*event->tensor) || (same != nullptr && same->hash != event->tensor->hash))
      continue;
    return NonfiniteOrigin{.part = event->attributes.contains("@received") ? Part::received : Part::data,
                           .time = step.time_of(*event),
                           .located = true,
                           .tensor = &*event->tensor,
                           .name = kind == Kind::target ? "The loss's target" : "The batch's " + event->slot};
  }
  return std::nullopt;
}

bool makes_inf_by_mistake(const NonfiniteOrigin& origin) {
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
NonfiniteOrigin follow(const IndexedStep& step, const MicroBatch& pass, NonfiniteOrigin end) {
  std::optional<NonfiniteOrigin> nan_maker;
  std::unordered_map<const Call*, Sources> sources = sources_in(pass);
  Sources compiled = compiled_sources_in(pass);
  while (true) {
    if (end.tensor->statistics.nans > 0) nan_maker = end;
    std::optional<Trail> source = sources[end.call].worst(*end.tensor, end.time);
    if (!source && (end.call == nullptr || end.call->compiled())) source = compiled.worst(*end.tensor, end.time);
    if (!source) break;
    const Call* scope = source->scope();
    end = {.time = source->slot->time,
           .located = true,
           .call = scope,
           .tensor = source->slot->tensor,
           .operators = scope != nullptr ? scope->operators : ""};
  }
  if (end.call == nullptr) {
    const bool is_loss = end.part == Part::loss;
    if (auto data = bad_data(step, pass, is_loss ? Kind::target : Kind::batch, is_loss ? nullptr : end.tensor))
      return *data;
    if (auto weight = bad_weight(step, nullptr)) return *weight;
  } else if (auto weight = bad_weight(step, end.call)) {
    return *weight;
  }
  for (const Call* fused : fused_calls(step, end.time)) {
    if (auto weight = bad_weight(step, fused)) return *weight;
  }
  if (nan_maker && end.tensor->statistics.nans == 0 && !makes_inf_by_mistake(end)) end = *nan_maker;
  end.has_unseen_targets = end.part == Part::loss && std::ranges::count(pass.data, Kind::target, &Event::kind) == 0;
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

std::optional<NonfiniteOrigin> in_detail(const IndexedStep& step, const MicroBatch& pass) {
  if (const Event* loss = bad_loss(pass)) {
    return follow(step, pass,
                  {.part = Part::loss,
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

// `result` is the norm of the pass's output, if it was recorded.
std::optional<NonfiniteOrigin> in_brief(const IndexedStep& step, const MicroBatch& pass, std::optional<double> result) {
  const Event* loss = bad_loss(pass);
  if (loss == nullptr && (!pass.losses.empty() || !std::isnan(result.value_or(0)))) return std::nullopt;
  if (!std::isfinite(result.value_or(NAN))) {
    if (auto data = bad_data(step, pass, Kind::batch, nullptr)) return data;
  }
  if (auto data = bad_data(step, pass, Kind::target, nullptr)) return data;
  return NonfiniteOrigin{.part = std::isfinite(result.value_or(NAN)) ? Part::loss : Part::forward, .time = pass.begin};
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

// Zero times NaN is NaN, so backward carries on what the loss has left out.
std::optional<NonfiniteOrigin> in_ignored_values(const IndexedStep& step, const MicroBatch& pass) {
  Trail last;
  for (const Call* call : pass.calls) {
    for (const Slot& slot : call->outputs) {
      const bool is_later = last.slot == nullptr || slot.time > last.slot->time;
      if (is_later && is_bad(*slot.tensor, false) && !call->output_gradients.empty()) last = {call, &slot, true};
    }
  }
  if (last.slot == nullptr) return std::nullopt;
  NonfiniteOrigin origin = follow(step, pass,
                                  {.time = last.slot->time,
                                   .located = true,
                                   .call = last.call,
                                   .tensor = last.slot->tensor,
                                   .operators = last.call->operators});
  origin.is_ignored_by_loss = true;
  return origin;
}

}  // namespace

Phase NonfiniteOrigin::phase() const {
  constexpr std::array kPhases = {Phase::setup,    Phase::data,     Phase::forward, Phase::loss,
                                  Phase::backward, Phase::backward, Phase::update,  Phase::forward};
  return kPhases.at(static_cast<size_t>(part));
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

std::optional<NonfiniteOrigin> forward_origin(const IndexedStep& step) {
  std::unordered_map<uint32_t, std::optional<double>> results;
  for (const Event* total : step.all(Kind::total)) {
    if (total->name == "forward" && std::isfinite(results[total->micro_batch].value_or(0)))
      results[total->micro_batch] = number(total->attributes, "@norm");
  }
  for (const MicroBatch& pass : step.micro_batches) {
    if (auto origin = step.step().detailed ? in_detail(step, pass) : in_brief(step, pass, results[pass.number]))
      return origin;
  }
  return std::nullopt;
}

NonfiniteOrigin backward_origin(const IndexedStep& step) {
  const MicroBatch* its_pass = nullptr;
  Trail first;
  for (const MicroBatch& pass : step.micro_batches) {
    for (const Call* call : pass.calls) {
      for (const bool is_output : {false, true}) {
        for (const Slot& slot : is_output ? call->output_gradients : call->input_gradients) {
          if (!is_bad(*slot.tensor) || (its_pass != nullptr && first.slot->time < slot.time)) continue;
          first = {call, &slot, is_output};
          its_pass = &pass;
        }
      }
    }
  }
  for (const MicroBatch& pass : step.micro_batches) {
    if (its_pass != nullptr && (&pass != its_pass || !is_bad(*first.slot->tensor, false))) continue;
    if (auto origin = in_ignored_values(step, pass)) return *origin;
  }
  if (its_pass != nullptr) {
    const Call* call = first.is_output ? consumer_of(*its_pass, first.call, *first.slot) : first.call;
    const std::vector<const Event*>& losses = its_pass->losses;
    const bool has_loss = !losses.empty() && losses.front()->tensor && losses.front()->tensor->statistics.count == 1;
    return {.part = call == nullptr && !has_loss ? Part::received : Part::backward,
            .time = first.slot->time,
            .located = true,
            .call = call,
            .tensor = first.slot->tensor,
            .operators = call != nullptr ? call->operators
                         : has_loss      ? loss_operators(*losses.front())
                                         : ""};
  }
  // Backward runs through the parameters from the last to the first.
  for (const Parameter& parameter : step.parameters | std::views::reverse) {
    if (parameter.gradient() == nullptr || !is_bad(*parameter.gradient())) continue;
    NonfiniteOrigin origin{
        .part = Part::gradient, .located = true, .tensor = parameter.gradient(), .name = std::string(parameter.name)};
    for (const MicroBatch& pass : step.micro_batches) {
      for (const Call* call : pass.calls) {
        if (holds(*call, parameter.name)) origin.call = call;
      }
    }
    if (origin.call != nullptr) origin.operators = origin.call->operators;
    return origin;
  }
  return {.part = Part::gradient};
}

NonfiniteOrigin update_origin(const IndexedStep& step) {
  if (auto weight = bad_weight(step, nullptr)) return *weight;
  for (const Parameter& parameter : step.parameters) {
    if (parameter.updated != nullptr && is_bad(*parameter.updated))
      return {.part = Part::update, .located = true, .tensor = parameter.updated, .name = std::string(parameter.name)};
  }
  return {.part = Part::update};
}

}  // namespace traindiff
