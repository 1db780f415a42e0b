#include "align/calls.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "strings/ascii.h"

namespace traindiff {
namespace {

using MicroBatches = std::vector<const MicroBatch*>;
using Calls = std::vector<const Call*>;
using Counts = std::unordered_map<std::string_view, int>;

// In the first micro-batch that calls it.
Counts count_calls(const MicroBatches& micro_batches) {
  Counts counts;
  for (const MicroBatch* micro_batch : micro_batches) {
    Counts own;
    for (const Call* call : micro_batch->calls) ++own[call->name];
    counts.merge(own);
  }
  return counts;
}

// Gives calls that belong together the same label in both runs.
class Labels {
 public:
  Labels(const PassPair& pass, const Names& names)
      : names_(names), counts_a_(count_calls(pass.a)), counts_b_(count_calls(pass.b)) {
    for (const auto& [name_b, name_a] : names.modules) paired_a_.insert(name_a);
    for (const auto& [name, partner] : names.parameters) owners_.insert(owner_of(name));
    for (const Fusion& fusion : names.fusions) {
      fused_.emplace(fusion.whole_in_b, owner_of(fusion.whole));
      for (const std::string& part : fusion.parts) fused_.emplace(!fusion.whole_in_b, owner_of(part));
    }
  }

  std::vector<std::string> of(const MicroBatch& micro_batch, bool is_b) const {
    std::vector<std::string> labels;
    std::unordered_map<std::string, int> seen;
    std::string anchor;  // the last leaf that has a partner by name
    for (const Call* call : micro_batch.calls) {
      const std::optional<std::string_view> name = shared_name(call->name, is_b);
      // A module with no such partner, like an activation, is known by its class and by what it follows.
      const std::string stem = name ? std::string(*name) : fmt::format("{}>{}", anchor, call->common_class());
      const bool pairs = name || (call->is_leaf() && !is_fused(*call, is_b));
      labels.push_back(pairs ? fmt::format("{}#{}", stem, seen[stem]++) : std::string());
      if (name && call->is_leaf()) anchor = labels.back();
    }
    return labels;
  }

  bool is_fused(const Call& call, bool is_b) const { return fused_.contains({is_b, call.name}); }

 private:
  std::optional<std::string_view> shared_name(std::string_view name, bool is_b) const {
    if (const auto found = names_.modules.find(name); is_b && found != names_.modules.end()) return found->second;
    if (paired_a_.contains(name)) return is_b ? std::nullopt : std::optional(name);
    if (names_.modules.contains(name)) return std::nullopt;
    const auto in_a = counts_a_.find(name);
    const auto in_b = counts_b_.find(name);
    if (in_a == counts_a_.end() || in_b == counts_b_.end()) return std::nullopt;
    // Numbers in a Sequential shift with the parameters' names; a word stays with its module.
    if (names_.renamed && (owners_.contains(name) || (!name.empty() && is_digit(name.back())))) {
      return std::nullopt;
    }
    return in_a->second == in_b->second || owners_.contains(name) ? std::optional(name) : std::nullopt;
  }

  const Names& names_;
  Counts counts_a_;
  Counts counts_b_;
  std::unordered_set<std::string_view> paired_a_;
  std::unordered_set<std::string_view> owners_;
  std::set<std::pair<bool, std::string_view>> fused_;  // whether it is b's, and a module that has no single partner
};

// Each label's call in every micro-batch, or with `in_any` in those that have it: an expert is called where it lives.
std::unordered_map<std::string, Calls> by_label(const MicroBatches& micro_batches, const Labels& labels, bool is_b,
                                                bool in_any) {
  std::unordered_map<std::string, Calls> calls;
  for (const MicroBatch* micro_batch : micro_batches) {
    const std::vector<std::string> names = labels.of(*micro_batch, is_b);
    for (size_t i = 0; i < names.size(); ++i) {
      if (!names[i].empty()) calls[names[i]].push_back(micro_batch->calls[i]);
    }
  }
  std::erase_if(calls, [&](const auto& entry) { return !in_any && entry.second.size() != micro_batches.size(); });
  return calls;
}

const Slot* find_slot(const std::vector<Slot>& slots, std::string_view name) {
  const auto found = std::ranges::find(slots, name, &Slot::name);
  return found == slots.end() ? nullptr : &*found;
}

using SlotNames = std::vector<std::pair<std::string_view, std::string_view>>;

// By name; what is left, by order among tensors of the same sort and width. Order says nothing if some are `fused`
// away.
SlotNames pair_slots(const std::vector<Slot>& a, const std::vector<Slot>& b, size_t fused) {
  SlotNames names;
  std::vector<const Slot*> rest_b;
  for (const Slot& y : b) {
    if (fused == 0 && find_slot(a, y.name) == nullptr) rest_b.push_back(&y);
  }
  for (const Slot& x : a) {
    if (find_slot(b, x.name) != nullptr) {
      names.emplace_back(x.name, x.name);
      continue;
    }
    const auto y = std::ranges::find_if(rest_b, [&](const Slot* other) {
      const Shape& first = x.tensor->shape;
      const Shape& second = other->tensor->shape;
      const bool same_width = first.empty() || second.empty() ? first == second : first.back() == second.back();
      return is_floating(x.tensor->dtype) == is_floating(other->tensor->dtype) &&
             (same_width || element_count(first) == element_count(second) || (a.size() == 1 && b.size() == 1));
    });
    if (y == rest_b.end()) continue;
    names.emplace_back(x.name, (*y)->name);
    rest_b.erase(y);
  }
  return names;
}

// The compiler may store a tensor's gradient and not the tensor. Only that would show how ranks have split the two.
SlotNames gradient_slots(SlotNames tensors, const std::vector<Slot>& gradients, size_t fused, bool parallel) {
  for (const Slot& slot : gradients) {
    if (fused > 0 && !parallel && std::ranges::count(tensors, slot.name, &SlotNames::value_type::first) == 0)
      tensors.emplace_back(slot.name, slot.name);
  }
  return tensors;
}

std::optional<Operand> gather_slot(const Calls& calls, std::vector<Slot> Call::* slots, std::string_view name,
                                   double factor) {
  Operand operand{.factor = factor};
  for (const Call* call : calls) {
    const Slot* slot = find_slot(call->*slots, name);
    if (slot == nullptr) return std::nullopt;
    operand.parts.push_back(slot->tensor);
  }
  return operand;
}

struct Context {
  const Calls& a;
  const Calls& b;
  const SampleOrder& order;
};

std::vector<TensorPair> pair_tensors(const Context& calls, std::vector<Slot> Call::* slots, const SlotNames& names,
                                     double factor_a = 1, double factor_b = 1) {
  std::vector<TensorPair> pairs;
  for (const auto& [name_a, name_b] : names) {
    const auto a = gather_slot(calls.a, slots, name_a, factor_a);
    const auto b = gather_slot(calls.b, slots, name_b, factor_b);
    if (!a || !b) continue;
    pairs.push_back({name_a, *a, *b, find_slot(calls.a.front()->*slots, name_a)->time,
                     find_slot(calls.b.front()->*slots, name_b)->time, measure(*a, *b, calls.order)});
  }
  return pairs;
}

// A gradient is laid out as its tensor is, and only the tensor shows when that makes their grids mean other things.
void limit_fits(std::vector<TensorPair>& tensors, std::vector<TensorPair>& gradients, bool parallel) {
  for (TensorPair& tensor : tensors) {
    if (parallel && tensor.gap.fit == Gap::Fit::shape) tensor.gap.fit = Gap::Fit::unrelated;
    const auto gradient = std::ranges::find(gradients, tensor.slot, &TensorPair::slot);
    if (gradient == gradients.end() || tensor.a.front().role == Role::batch || tensor.gap.fit == Gap::Fit::grids)
      continue;
    const bool summed = gradient->a.front().terms > 1 || gradient->b.front().terms > 1;
    if (tensor.gap.fit == Gap::Fit::norms && gradient->gap.measured() && !summed) {
      gradient->gap = by_norms(gradient->gap);
    } else if (parallel || tensor.gap.fit == Gap::Fit::norms) {
      gradient->gap.fit = Gap::Fit::unrelated;
    }
  }
}

void pair_watches(PassPair& pass) {
  using Key = std::pair<std::string_view, int>;
  const auto collect = [](const MicroBatches& micro_batches) {
    std::map<Key, std::pair<Operand, size_t>> watches;
    for (const MicroBatch* micro_batch : micro_batches) {
      Counts seen;
      for (const Slot& slot : micro_batch->watches) {
        auto& watch = watches.try_emplace({slot.name, seen[slot.name]++}, Operand{}, slot.time).first->second;
        watch.first.parts.push_back(slot.tensor);
      }
    }
    return watches;
  };
  const auto watches_b = collect(pass.b);
  for (const auto& [key, a] : collect(pass.a)) {
    const auto b = watches_b.find(key);
    if (b == watches_b.end()) continue;
    pass.watches.push_back({key.first, a.first, b->second.first, a.second, b->second.second,
                            measure(a.first, b->second.first, pass.order)});
  }
}

}  // namespace

void pair_calls(PassPair& pass, const Names& names, double loss_scale_a, double loss_scale_b, bool parallel) {
  const Labels labels(pass, names);
  const auto calls_a = by_label(pass.a, labels, false, parallel);
  const auto calls_b = by_label(pass.b, labels, true, parallel);
  const std::vector<std::string> order = labels.of(*pass.a.front(), false);
  std::unordered_set<const Call*> paired_b;
  for (size_t i = 0; i < order.size(); ++i) {
    const auto a = calls_a.find(order[i]);
    const auto b = calls_b.find(order[i]);
    if (a == calls_a.end() || b == calls_b.end()) {
      pass.only_a.push_back(pass.a.front()->calls[i]);
      continue;
    }
    const Context context{a->second, b->second, pass.order};
    const Call* x = a->second.front();
    // One rank may have left its module in another mode.
    const auto odd =
        std::ranges::find_if(b->second, [&](const Call* each) { return each->training() != x->training(); });
    const Call* y = odd != b->second.end() ? *odd : b->second.front();
    const size_t fused_inputs = x->fused_inputs() + y->fused_inputs();
    const size_t fused_outputs = x->fused_outputs() + y->fused_outputs();
    const SlotNames inputs = pair_slots(x->inputs, y->inputs, fused_inputs);
    const SlotNames outputs = pair_slots(x->outputs, y->outputs, fused_outputs);
    const SlotNames back = gradient_slots(inputs, x->input_gradients, fused_inputs, parallel);
    const SlotNames arriving = gradient_slots(outputs, x->output_gradients, fused_outputs, parallel);
    pass.calls.push_back(
        {x, y, pair_tensors(context, &Call::inputs, inputs), pair_tensors(context, &Call::outputs, outputs),
         pair_tensors(context, &Call::input_gradients, back, 1 / loss_scale_a, 1 / loss_scale_b),
         pair_tensors(context, &Call::output_gradients, arriving, 1 / loss_scale_a, 1 / loss_scale_b)});
    CallPair& pair = pass.calls.back();
    limit_fits(pair.inputs, pair.input_gradients, parallel);
    limit_fits(pair.outputs, pair.output_gradients, parallel);
    paired_b.insert(b->second.front());
  }
  std::ranges::copy_if(pass.b.front()->calls, std::back_inserter(pass.only_b),
                       [&](const Call* call) { return !paired_b.contains(call); });
  for (const bool is_b : {false, true}) {
    for (const Call* call : is_b ? pass.only_b : pass.only_a) {
      if (labels.is_fused(*call, is_b)) pass.fused.insert(call);
    }
  }
  pair_watches(pass);
}

}  // namespace traindiff
