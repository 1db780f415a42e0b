// Walks the forward pass. A leaf's output is held to its own inputs; every other tensor to the worst before it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "diagnose/operators.h"
#include "diagnose/rules/forward_cause.h"
#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

using Routers = std::set<std::string, std::less<>>;

// A leaf may read what is not among its arguments, such as a cache, so it is allowed a share of the worst error.
constexpr double kUnseenInputs = 0.1;

// A difference has healed if the next few tensors are this much closer. A residual branch dilutes one far less.
constexpr double kHealed = 1e-3;
constexpr size_t kHealingPlaces = 4;

// After a first fault its error is structured, and may be multiplied more than rounding is.
constexpr double kSecondFaultGain = 10;

bool named_like_router(const Call& call) {
  const std::string name = call.class_name();
  return std::ranges::any_of(std::array{"MoE", "Moe", "Router", "Experts"},
                             [&](const char* part) { return name.find(part) != std::string::npos; });
}

class Walk {
 public:
  Walk(Inquiry& inquiry, const PassPair& pass, Routers& routers, const Incoming& start)
      : inquiry_(inquiry), pass_(pass), routers_(routers), after_update_(pass.a.front()->after_update), worst_(start) {
    for (const CallPair& call : pass.calls) paired_[call.a] = &call;
    find_routers();
    find_weights();
    find_places();
    for (const DataPair& data : pass.data) {
      if (data.a->kind != Kind::batch || data.tensors.gap.same_bits || !data.tensors.gap.measured()) continue;
      // A batch has no grid. Its summaries give a lower bound, and a type's rounding is the least to expect.
      worst_.add(
          Incoming{.error = std::max(data.tensors.gap.integers ? 0 : data.tensors.gap.error, data.tensors.gap.unit),
                   .unit = data.tensors.gap.unit});
      if (!inquiry.leaves_no_mark(1)) unsure_data_ = &data;
    }
    data_error_ = worst_.error;
  }

  Incoming run() {
    for (size_t index = 0; index < places_.size(); ++index) visit(index);
    return worst_;
  }

 private:
  const CallPair* paired_above(const Call* call) const {
    for (call = call->parent; call != nullptr; call = call->parent) {
      if (const auto found = paired_.find(call); found != paired_.end()) return found->second;
    }
    return nullptr;
  }

  void find_routers() {
    const auto note = [&](const Call& call, const Call& named) {
      if (!selects(call.operators) && !named_like_router(call)) return;
      routers_.emplace(named.name);
      // A gate only chooses; its parent sends the tokens on.
      if (named.parent != nullptr && named.parent->parent != nullptr && !named_like_router(*named.parent) &&
          named.outputs.size() > 1 &&
          std::ranges::any_of(named.outputs, [](const Slot& slot) { return !is_floating(slot.tensor->dtype); })) {
        routers_.emplace(named.parent->name);
      }
    };
    for (const CallPair& call : pass_.calls) {
      note(*call.a, *call.a);
      note(*call.b, *call.a);
    }
    for (const Call* call : pass_.only_a) {
      if (const CallPair* above = paired_above(call)) note(*call, *above->a);
    }
  }

  // The outermost call at or above this one that sends tokens different ways.
  const Call* router(const Call* call) const {
    const Call* found = nullptr;
    for (; call != nullptr; call = call->parent) {
      if (routers_.contains(call->name)) found = call;
    }
    return found;
  }

  void find_weights() {
    const StepPair& step = inquiry_.step;
    for (const auto* pairs : {&step.parameters, &step.buffers}) {
      for (const ParameterPair& pair : *pairs) {
        if (inquiry_.idle.contains(pair.a->name) || pair.weight.integers) continue;
        for (const std::string& name : pair.a->names()) {
          const CallPair* host = inquiry_.host(name);
          if (host != nullptr) {
            weights_[host->a->name].push_back(&pair);
          } else {
            worst_.add(weight_gap(pair));
          }
        }
      }
    }
    // Nothing is known of weights that have no partner, except that they will have drifted as the others have.
    if (!step.only_a.empty()) worst_.add(Incoming{.error = inquiry_.weight_error});
  }

  const Gap& weight_gap(const ParameterPair& pair) const {
    // A buffer is recorded again after the training passes, and an evaluation follows those.
    return after_update_ && pair.updated ? *pair.updated : pair.weight;
  }

  void find_places() {
    for (const CallPair& call : pass_.calls) {
      for (const TensorPair& input : call.inputs) places_.push_back({&input, &call, false, paired_above(call.a)});
      for (const TensorPair& output : call.outputs) places_.push_back({&output, &call, true, &call});
    }
    for (const TensorPair& watch : pass_.watches) {
      Place& place = places_.emplace_back(Place{&watch});
      for (const CallPair& call : pass_.calls) {
        if (call.a->begin < watch.time && watch.time < call.a->end) place.maker = &call;
      }
    }
    std::erase_if(places_, [](const Place& place) {
      return place.tensors->gap.fit == Gap::Fit::unrelated || place.tensors->a.front().role == Role::batch ||
             place.tensors->b.front().role == Role::batch;
    });
    std::ranges::stable_sort(places_, {}, [](const Place& place) { return place.tensors->time; });
    // The tensors of one call's arguments, or of its result, are made by the same stretch of code.
    size_t since_a = pass_.a.front()->begin;
    size_t since_b = pass_.b.front()->begin;
    for (size_t i = 0; i < places_.size(); ++i) {
      Place& place = places_[i];
      if (i > 0 && (place.call != places_[i - 1].call || place.is_output != places_[i - 1].is_output)) {
        since_a = places_[i - 1].tensors->time;
        since_b = places_[i - 1].tensors->time_b;
      }
      place.since_a = since_a;
      place.since_b = std::min(since_b, place.tensors->time_b);
    }
  }

  Incoming of_weights(const CallPair& call, const Gap& output) const {
    Incoming incoming;
    for (const Call* side : {call.a, call.b})
      incoming.unit = std::max(incoming.unit, unit_of(text(*side->attributes, "@precision").value_or("")));
    const auto found = weights_.find(call.a->name);
    if (found == weights_.end()) return incoming;
    for (const ParameterPair* pair : found->second) {
      Gap gap = weight_gap(*pair);
      // What is added counts by the size of the sum. A bias that starts at zero is otherwise all error.
      if ((pair->a->name.find("bias") != std::string_view::npos || pair->a->name.ends_with("mean")) &&
          output.rms() > gap.rms()) {
        gap.error *= gap.rms() / output.rms();
      }
      // A drift in the weights can lie along the output as well as across it.
      gap.scale = gap.error / 3;
      incoming.add(gap);
    }
    return incoming;
  }

  Incoming of_inputs(const CallPair& call, const Gap& output) const {
    const auto floats =
        std::ranges::count_if(call.a->inputs, [](const Slot& slot) { return is_floating(slot.tensor->dtype); });
    Incoming incoming{.error = std::max(kUnseenInputs * worst_.error, data_error_), .unit = worst_.unit};
    std::ptrdiff_t known = 0;
    for (const TensorPair& input : call.inputs) {
      if (input.gap.fit == Gap::Fit::shape) return {.error = 1};
      if (input.gap.integers || !input.gap.measured()) continue;
      ++known;
      Gap gap = input.gap;
      // A function with no weights, such as ReLU, can drop most of the signal and keep the error.
      if (!weights_.contains(call.a->name) && output.rms() > 0)
        gap.error *= std::clamp(gap.rms() / output.rms(), 1.0, 10.0);
      incoming.add(gap);
      if (gap.fit != Gap::Fit::grids) incoming.add(worst_);
    }
    if (known < floats) incoming.add(worst_);
    return incoming;
  }

  bool hides_modules(const Place& place) const {
    const auto between = [](const std::vector<const Call*>& calls, size_t begin, size_t end) {
      return std::ranges::count_if(calls, [&](const Call* call) { return begin < call->begin && call->end < end; }) > 2;
    };
    return (place.is_output && place.call->opaque()) || between(pass_.only_a, place.since_a, place.tensors->time) ||
           between(pass_.only_b, place.since_b, place.tensors->time_b);
  }

  Incoming incoming_at(const Place& place) const {
    const Gap& gap = place.tensors->gap;
    Incoming incoming = place.is_output && place.call->is_leaf() ? of_inputs(*place.call, gap) : worst_;
    if (place.maker != nullptr) {
      const Incoming weights = of_weights(*place.maker, gap);
      const double both = incoming.error + weights.error;
      incoming.add(weights);
      incoming.error = both;
      // Code that casts to 16 bits and back turns an error e into whole steps of that type, in a share e/u of values.
      if (casts(*place.maker->a) && casts(*place.maker->b))
        incoming.error = std::max(both, std::sqrt(std::min(both, kBfloat16Unit) * kBfloat16Unit));
    }
    incoming.gain = kForwardGain * (hides_modules(place) ? kOpaqueGain : 1) * (found_fault_ ? kSecondFaultGain : 1);
    return incoming;
  }

  bool fails(const Place& place, const Incoming& incoming) {
    const Gap& gap = place.tensors->gap;
    if (gap.fit == Gap::Fit::shape || gap.nonfinite_differs) return true;
    const bool can_flip = worst_.error > 0 || incoming.error > 0;
    if (gap.integers) {
      flipped_ |= can_flip && !gap.same_bits;
      return !can_flip && !gap.same_bits;
    }
    if (can_flip && (flipped_ || (place.maker != nullptr && routers_.contains(place.maker->a->name)))) {
      return is_fault_despite_flips(gap, incoming, worst_.error + incoming.unit,
                                    place.maker != nullptr && place.maker->opaque());
    }
    return is_fault(gap, incoming);
  }

  // The call within which a difference at this place counts only if a later one bears it out; null if it counts now.
  const Call* probation(const Place& place) const {
    if (place.call == nullptr) return nullptr;
    // After a flip the experts have other tokens, and only what the router puts together can be judged.
    const Call* above = router(place.call->a->parent);
    const bool clean_leaf = place.is_output && place.call->is_leaf() && suspect_scope_ != above;
    if (above != nullptr && worst_.error > 0 && !clean_leaf) return above;
    // Containers of the same name can be given the same thing in other forms, such as a mask.
    return !place.is_output && !place.call->is_leaf() && !place.call->opaque() ? place.call->a : nullptr;
  }

  bool heals(size_t index) const {
    const Gap& gap = places_[index].tensors->gap;
    const double error = gap.measured() && !gap.nonfinite_differs ? gap.error : 1;
    if (pass_.trains() && inquiry_.leaves_no_mark(error)) return true;
    size_t closer = 0;
    for (size_t later = index + 1; later < places_.size() && closer < kHealingPlaces; ++later) {
      const TensorPair& tensors = *places_[later].tensors;
      if (tensors.a.front().hash == places_[index].tensors->a.front().hash || tensors.gap.integers) continue;
      if (!tensors.gap.measured() || tensors.gap.nonfinite_differs || tensors.gap.error > kHealed * error) return false;
      ++closer;
    }
    // A parallel branch can run in between, so the results must bear it out.
    return closer == kHealingPlaces &&
           std::none_of(places_.begin() + static_cast<ptrdiff_t>(index) + 1, places_.end(),
                        [&](const Place& later) {
                          return later.call != nullptr && !later.is_output && later.call->is_leaf() &&
                                 later.tensors->gap.error > kHealed * error;
                        }) &&
           !(places_[index].is_output && places_[index].call->a->parent == nullptr);
  }

  void judge_dtype(const Place& place) {
    const DType a = place.tensors->a.front().dtype;
    const DType b = place.tensors->b.front().dtype;
    if (a == b || !is_floating(a) || !is_floating(b) || inquiry_.outcome() == 0 ||
        inquiry_.ledger.has("precision.dtype"))
      return;
    const auto precision = [&](const Call* CallPair::* run) {
      return place.maker == nullptr ? "off" : text(*(place.maker->*run)->attributes, "@precision").value_or("off");
    };
    Finding finding = inquiry_.finding("precision.dtype", Phase::forward, maker_name(place));
    finding.summary = fmt::format("The {} of {} is {} in a and {} in b.", place.is_output ? "output" : "input",
                                  module_text(*place.call->a), dtype_name(a), dtype_name(b));
    finding.evidence = {{"a", std::string(dtype_name(a))}, {"b", std::string(dtype_name(b))}};
    finding.fix = fmt::format("compute it in {} in b.", dtype_name(a));
    if (precision(&CallPair::a) != precision(&CallPair::b)) {
      finding.summary +=
          fmt::format(" Autocast is {} in a and {} in b.", precision(&CallPair::a), precision(&CallPair::b));
      finding.fix = "give autocast the same type, and the same extent, in both runs.";
    }
    inquiry_.ledger.add(finding);
    // What follows differs by the coarser type's rounding, which gradients and updates multiply.
    inquiry_.faulted = true;
  }

  void visit(size_t index) {
    const Place& place = places_[index];
    const Gap& gap = place.tensors->gap;
    // A loss that a model computes itself is judged as the loss.
    if (gap.count == 1 && place.tensors->a.front().shape.empty() && inquiry_.step.a.backward_passes > 0 &&
        pass_.trains())
      return;
    const Incoming incoming = incoming_at(place);
    const Call* scope = probation(place);
    if (scope == nullptr && place.call != nullptr) judge_dtype(place);
    if (!fails(place, incoming)) {
      if (gap.integers || (suspect_scope_ != nullptr && scope == suspect_scope_ && routers_.contains(scope->name)))
        return;
      if (gap.fit == Gap::Fit::grids && pass_.trains() == (inquiry_.step.a.backward_passes > 0 || pass_.trains())) {
        inquiry_.resolution = std::max(inquiry_.resolution.value_or(0), tolerance(incoming, gap));
      }
      if (place.is_output && gap.fit == Gap::Fit::grids) unsure_data_ = nullptr;
      worst_.add(gap);
      worst_.unit = std::max(worst_.unit, incoming.unit);
    } else if (scope != nullptr) {
      if (!in_suspect_scope(place)) {
        suspect_ = {&place, incoming};
        suspect_scope_ = scope;
      }
    } else if (heals(index)) {
      Finding note = explain_place(inquiry_, pass_, place, incoming).first;
      note.summary += " The difference does not reach the results.";
      note.fix.clear();
      inquiry_.ledger.note(note, "heals");
    } else {
      report(place, incoming);
    }
  }

  bool in_suspect_scope(const Place& place) const {
    return suspect_scope_ != nullptr && place.tensors->time <= suspect_scope_->end;
  }

  void report(const Place& place, const Incoming& incoming) {
    const bool by_itself = place.is_output && place.call->is_leaf();
    const bool earlier = in_suspect_scope(place) && !by_itself;
    const Place& first = earlier ? *suspect_.first : place;
    auto [finding, kind] = explain_place(inquiry_, pass_, first, earlier ? suspect_.second : incoming);
    if (earlier && first.tensors->gap.fit == Gap::Fit::shape && routers_.contains(suspect_scope_->name)) {
      finding.cause = "model.routing";
      finding.summary += " Tokens go to other experts than near-ties explain.";
    }
    if (unsure_data_ != nullptr && finding.cause == "model.forward" && !finding.evidence.contains("a")) {
      finding = inquiry_.finding("data.values", Phase::data);
      finding.summary = fmt::format(
          "The input `{}` has other values with the same sum and norm in each sample, and the first module's result "
          "differs by {}.",
          unsure_data_->a->slot, rough(place.tensors->gap.error));
      finding.evidence = {{"input", unsure_data_->a->slot}, {"error", place.tensors->gap.error}};
      finding.fix = "check for a flip, a transpose, a reshape in place of a permute, or another order of channels.";
      kind.clear();
    }
    if (!found_fault_ || incoming.error < kBfloat16Unit) inquiry_.report(finding, kind);
    found_fault_ = true;
    unsure_data_ = nullptr;
    suspect_scope_ = nullptr;
    const Gap& gap = place.tensors->gap;
    worst_.add(Incoming{.error = gap.measured() && !gap.nonfinite_differs && !gap.integers ? gap.error : 1,
                        .scale = std::abs(gap.scale)});
  }

  Inquiry& inquiry_;
  const PassPair& pass_;
  Routers& routers_;
  bool after_update_;
  std::unordered_map<const Call*, const CallPair*> paired_;
  std::unordered_map<std::string_view, std::vector<const ParameterPair*>> weights_;  // by the call that uses them
  std::vector<Place> places_;
  Incoming worst_;
  double data_error_ = 0;
  const DataPair* unsure_data_ = nullptr;  // has other bits, and no grid has yet shown that to be rounding
  bool flipped_ = false;                   // a choice has come out otherwise
  bool found_fault_ = false;
  std::pair<const Place*, Incoming> suspect_;
  const Call* suspect_scope_ = nullptr;
};

}  // namespace

void ForwardRule::judge(Inquiry& inquiry, bool after_update) {
  for (const PassPair& pass : inquiry.step.passes) {
    if (inquiry.faulted || pass.a.front()->after_update != after_update) continue;
    // A later pass can take an earlier one's output, through the script or through a cache.
    const bool inputs_agree = std::ranges::all_of(
        pass.data, [](const DataPair& data) { return data.tensors.gap.same_bits || !data.tensors.gap.integers; });
    if (!pass.trains() && !inputs_agree) continue;
    const Incoming worst = Walk(inquiry, pass, routers_, inquiry.forward).run();
    if (!after_update) inquiry.forward.add(worst);
  }
}

}  // namespace traindiff
