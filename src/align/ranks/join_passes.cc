#include "align/ranks/join_passes.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_map>

#include "align/ranks/tensors.h"
#include "fingerprint/algebra.h"
#include "fingerprint/keys.h"

namespace traindiff::ranks {
namespace {

Attributes listing(const std::string& operators) {
  return operators.empty() ? Attributes() : Attributes{{"@operators", operators}};
}

// `find` gives a pass's fingerprint of the tensor, or null. First the peers are joined, then the sequence's parts.
template <typename Find>
std::optional<Fingerprint> join_stage(const std::vector<Peers>& stage, Find find) {
  std::vector<Fingerprint> parts;
  for (const Peers& peers : stage) {
    Tensors tensors;
    for (const Pass* pass : peers) {
      if (const Fingerprint* tensor = find(*pass)) tensors.push_back(tensor);
    }
    if (auto joined = join(tensors, Unequal::loose)) parts.push_back(std::move(*joined));
  }
  if (parts.size() == 1) return std::move(parts.front());
  Tensors tensors;
  for (const Fingerprint& part : parts) tensors.push_back(&part);
  std::optional<Fingerprint> whole = join(tensors, Unequal::loose);
  // Parts of a sequence are never terms of a sum.
  if (whole && whole->pieces > parts.front().pieces) whole->grid = {};
  return whole;
}

// Sums survive a split, and hashes do not. They may be rounded, as those of reals are.
void know_by_sums(Fingerprint& batch) {
  if (!batch.shape.empty())
    batch.shape[batch.shape.size() > 1 && batch.shape[0] == std::ssize(batch.samples) ? 1 : 0] *= batch.pieces;
  batch.pieces = 1;
  if (is_floating(batch.dtype)) return;
  batch.dtype = DType::float32;
  batch.hash = 0;
  for (size_t index = 0; index < batch.samples.size(); ++index) {
    SampleSummary& sample = batch.samples[index];
    sample.hash = random_word(Stream::sample_key, std::bit_cast<uint64_t>(sample.sum)) ^
                  random_word(Stream::row_key, std::bit_cast<uint64_t>(sample.sum_squares));
    batch.hash += sample.hash * sample_key(index);
  }
}

bool is_scalar(const Event* loss) { return element_count(loss->tensor->shape) == 1; }

bool is_root(const Call& call) {
  return call.parent == nullptr && call.name == text(*call.attributes, "@model").value_or("");
}

const Fingerprint* slot_named(const std::vector<Slot>& slots, std::string_view name, ptrdiff_t earlier = 0) {
  for (const Slot& slot : slots) {
    if (slot.name == name && earlier-- == 0) return slot.tensor;
  }
  return nullptr;
}

}  // namespace

void PassJoiner::emit(Event event) {
  event.micro_batch = line_;
  out_.push_back(std::move(event));
}

std::string PassJoiner::name_of(const Pass& pass, const Attributes& attributes, std::string_view own) const {
  const int64_t rank = pass.rank->number;
  return arrangements_.with_place(naming_.name(rank, text(attributes, "@model").value_or(""), pass.stage, own), rank);
}

void PassJoiner::add_data(const Stage& stage, Kind kind, size_t first) {
  const Pass& lead = *stage.front().front();
  const std::vector<const Event*>& data = lead.micro_batch->data;
  for (size_t place = 0; place < data.size(); ++place) {
    const Event& own = *data[place];
    if (own.kind != kind || (lead.stage > 0 && own.attributes.contains("@received"))) continue;
    std::optional<Fingerprint> tensor = join_stage(stage, [&](const Pass& pass) -> const Fingerprint* {
      const std::vector<const Event*>& others = pass.micro_batch->data;
      return place < others.size() && others[place]->slot == own.slot ? &*others[place]->tensor : nullptr;
    });
    // Peers with other targets have each made their own from the whole, as a vocabulary's slices do.
    if (!tensor || tensor->shard || tensor->pieces > stage.size()) continue;
    if (by_sums_) know_by_sums(*tensor);
    const auto repeats = [&](const Event& other) {
      return other.kind == kind && other.slot == own.slot && other.tensor->hash == tensor->hash;
    };
    if (lead.stage > 0 && std::ranges::any_of(out_ | std::views::drop(first), repeats)) continue;
    const std::string name = kind == Kind::target ? own.name
                             : ranks_.stages > 1  ? ""
                                                  : name_of(lead, own.attributes, own.name);
    emit({.kind = kind, .name = name, .slot = own.slot, .attributes = own.attributes, .tensor = std::move(tensor)});
  }
}

void PassJoiner::add_losses(const Stage& stage) {
  const Pass& lead = *stage.front().front();
  const std::vector<const Event*>& losses = lead.micro_batch->losses;
  for (size_t place = 0; place < losses.size(); ++place) {
    // An earlier stage starts its backward pass from its output.
    if (!is_scalar(losses[place]) && (lead.has_downstream || !ranks_.missing.empty())) continue;
    Event loss = *losses[place];
    for (const Peers& peers : stage) {
      Tensors tensors;
      for (const Pass* pass : peers) {
        if (place < pass->micro_batch->losses.size()) tensors.push_back(&*pass->micro_batch->losses[place]->tensor);
      }
      const std::optional<Fingerprint> part = join(tensors, Unequal::terms);
      if (!part || part->shard != loss.tensor->shard || !same_parts(*part, *loss.tensor)) continue;
      if (&peers == &stage.front()) {
        loss.tensor = part;
      } else {
        add_term(*loss.tensor, *part);
      }
    }
    emit(std::move(loss));
  }
}

void PassJoiner::add_draws(const Pass& pass, Timed& forward) {
  std::map<std::string, const Event*> before;
  std::vector<const Event*> own;
  for (const Event* event : pass.rank->step.all(Kind::random)) {
    if (event->micro_batch == pass.micro_batch->number && event->slot != "start") {
      own.push_back(event);
    } else if (own.empty() && pass.rank->step.time_of(*event) < pass.micro_batch->begin) {
      before[event->name] = event;
    }
  }
  // The pass before this one may have been another rank's, with generators of its own.
  for (const auto& [generator, event] : before) {
    if (std::exchange(states_[generator], event->attributes) == event->attributes) continue;
    emit({.kind = Kind::random, .name = generator, .slot = "start", .attributes = event->attributes});
  }
  for (const Event* event : own) {
    states_[event->name] = event->attributes;
    forward.emplace(pass.rank->step.time_of(*event), *event);
  }
}

void PassJoiner::add_calls(const Stage& stage, Timed& forward, Timed& backward) {
  // Each pass's calls, by their joined name and how many of that name came before.
  std::unordered_map<const Pass*, std::map<std::pair<std::string, int>, const Call*>> calls;
  for (const Pass* pass : stage | std::views::join) {
    std::unordered_map<std::string, int> seen;
    for (const Call* call : pass->micro_batch->calls) {
      const std::string name = name_of(*pass, *call->attributes, call->name);
      calls[pass].emplace(std::pair(name, seen[name]++), call);
    }
  }
  const Pass& lead = *stage.front().front();
  const bool alone = stage.size() == 1 && stage.front().size() == 1;
  const bool is_last =
      !lead.has_downstream && (ranks_.missing.empty() || std::ranges::any_of(lead.micro_batch->losses, is_scalar));
  for (const auto& [label, call] : calls[&lead]) {
    const auto add = [&](Timed& events, Kind kind, std::vector<Slot> Call::* slots, uint32_t id,
                         const std::string& name) {
      for (const Slot& slot : call->*slots) {
        auto tensor = join_stage(stage, [&](const Pass& pass) {
          const auto other = calls[&pass].find(label);
          return other == calls[&pass].end() ? nullptr : slot_named(other->second->*slots, slot.name);
        });
        if (tensor)
          events.emplace(
              slot.time,
              Event{
                  .kind = kind, .name = name, .slot = std::string(slot.name), .call = id, .tensor = std::move(tensor)});
      }
    };
    int64_t depth = 0;
    const Call* top = call;
    for (; top->parent != nullptr; top = top->parent) ++depth;
    const bool under_root = root_ != 0 && (naming_.numbers_stages() || !is_root(*top));
    if (root_ != 0 && is_root(*call) && is_last)
      add(backward, Kind::output_gradient, &Call::output_gradients, root_, "");
    if (root_ == 0 || under_root || call != top) {
      const uint32_t id = ++calls_;
      const std::string& name = label.first;
      Event begin{.kind = Kind::call, .name = name, .call = id, .attributes = *call->attributes};
      begin.attributes["@depth"] = depth + (under_root ? 1 : 0);
      forward.emplace(call->begin, std::move(begin));
      add(forward, Kind::input, &Call::inputs, id, name);
      add(forward, Kind::output, &Call::outputs, id, name);
      add(backward, Kind::output_gradient, &Call::output_gradients, id, name);
      add(backward, Kind::input_gradient, &Call::input_gradients, id, name);
      forward.emplace(call->end,
                      Event{.kind = Kind::finish, .name = name, .call = id, .attributes = listing(call->operators)});
      for (const Event* operation : alone ? call->operations : std::vector<const Event*>()) {
        forward.emplace(lead.rank->step.time_of(*operation), *operation)->second.call = id;
      }
    } else {
      root_operators_ += call->operators;
    }
    if (root_ != 0 && is_root(*call) && is_last) add(forward, Kind::output, &Call::outputs, root_, "");
  }

  const std::vector<Slot>& watches = lead.micro_batch->watches;
  for (auto watch = watches.begin(); watch != watches.end(); ++watch) {
    const ptrdiff_t earlier = std::ranges::count(watches.begin(), watch, watch->name, &Slot::name);
    auto tensor = join_stage(
        stage, [&](const Pass& pass) { return slot_named(pass.micro_batch->watches, watch->name, earlier); });
    if (tensor)
      forward.emplace(watch->time,
                      Event{.kind = Kind::watch, .name = std::string(watch->name), .tensor = std::move(tensor)});
  }
}

uint32_t PassJoiner::open_root(const Line& line) {
  const std::vector<const Call*>& calls = line.first().micro_batch->calls;
  if (ranks_.stages == 1 || calls.empty()) return 0;
  Event root{.kind = Kind::call, .call = ++calls_, .attributes = *calls.front()->attributes};
  std::erase_if(root.attributes,
                [](const auto& entry) { return !entry.first.starts_with('@') || entry.first == "@opaque"; });
  const auto hides = [](const std::vector<Peers>& stage) {
    return std::ranges::any_of(stage.front().front()->micro_batch->calls,
                               [](const Call* call) { return call->opaque && is_root(*call); });
  };
  if (std::ranges::any_of(line.stages, hides)) root.attributes["@opaque"] = true;
  root_operators_.clear();
  emit(std::move(root));
  return calls_;
}

void PassJoiner::add(uint32_t line) {
  line_ = line;
  const std::vector<Stage>& stages = ranks_.lines[line].stages;
  const size_t first = out_.size();
  for (const Stage& stage : stages) add_data(stage, Kind::batch, first);
  root_ = open_root(ranks_.lines[line]);
  std::vector<Timed> backward(stages.size());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    Timed forward;
    add_draws(*stages[stage].front().front(), forward);
    add_calls(stages[stage], forward, backward[stage]);
    for (Event& event : forward | std::views::values) emit(std::move(event));
  }
  if (root_ != 0) emit({.kind = Kind::finish, .call = root_, .attributes = listing(root_operators_)});
  for (const Stage& stage : stages) add_data(stage, Kind::target, first);
  for (const Stage& stage : std::views::reverse(stages)) add_losses(stage);
  for (Timed& events : std::views::reverse(backward)) {
    for (Event& event : events | std::views::values) emit(std::move(event));
  }
}

}  // namespace traindiff::ranks
