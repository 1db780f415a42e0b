#include "diagnose/measure/places.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/wording.h"

namespace traindiff {

std::optional<std::string_view> Place::maker_name() const {
  if (maker != nullptr) return maker->a->name;
  if (call == nullptr) return std::nullopt;
  if (!span.empty()) return "";
  return call->a->parent != nullptr ? call->a->parent->name : owner_of(call->a->name);
}

std::string tensor_text(const Place& place) {
  if (place.call == nullptr) return fmt::format("the watched tensor {}", place.tensors->slot);
  return fmt::format("the {} of {}", place.is_output ? "output" : "input", module_text(*place.call->a));
}

const CallPair* paired_above(const PassPair& pass, const Call& call) {
  for (const Call* above = call.parent; above != nullptr; above = above->parent) {
    const auto found =
        std::ranges::lower_bound(pass.calls, above->begin, {}, [](const CallPair& each) { return each.a->begin; });
    if (found != pass.calls.end() && found->a == above) return &*found;
  }
  return nullptr;
}

std::vector<const Call*> unpaired_before(const PassPair& pass, const Place& place, bool in_b) {
  const std::vector<const Call*>& calls = in_b ? pass.only_b : pass.only_a;
  const size_t end = in_b ? place.tensors->time_b : place.tensors->time;
  std::vector<const Call*> found;
  for (auto call = std::ranges::upper_bound(calls, in_b ? place.since_b : place.since_a, {}, &Call::begin);
       call != calls.end() && (*call)->begin < end; ++call) {
    if ((*call)->end < end && !(*call)->has_children && !pass.fused.contains(*call)) found.push_back(*call);
  }
  return found;
}

std::vector<Place> forward_places(const PassPair& pass) {
  std::vector<Place> places;
  const Spans spans(pass, false);
  for (const CallPair& call : pass.calls) {
    const CallPair* above = paired_above(pass, *call.a);
    for (const TensorPair& input : call.inputs)
      places.emplace_back(Place{&input, &call, false, above}).span = spans.of(input, above);
    for (const TensorPair& output : call.outputs) {
      places.emplace_back(Place{&output, &call, true, &call}).span = spans.of(output, &call);
    }
  }
  for (const TensorPair& watch : pass.watches) {
    Place& place = places.emplace_back(Place{&watch});
    // The innermost call that is still running is the last that began, or one above it.
    const auto next =
        std::ranges::lower_bound(pass.calls, watch.time, {}, [](const CallPair& each) { return each.a->begin; });
    if (next != pass.calls.begin()) place.maker = &*std::prev(next);
    while (place.maker != nullptr && place.maker->a->end <= watch.time)
      place.maker = paired_above(pass, *place.maker->a);
  }
  // Batches are the rule for data's to judge.
  std::erase_if(places, [](const Place& place) {
    return place.gap().fit == Gap::Fit::unrelated || place.tensors->a.front().role == Role::batch ||
           place.tensors->b.front().role == Role::batch;
  });
  std::ranges::stable_sort(places, {}, [](const Place& place) { return place.tensors->time; });
  // The tensors of one call's arguments, or of its result, are made by the same stretch of code.
  size_t since_a = pass.a.front()->begin;
  size_t since_b = pass.b.front()->begin;
  for (size_t i = 0; i < places.size(); ++i) {
    Place& place = places[i];
    if (i > 0 && (place.call != places[i - 1].call || place.is_output != places[i - 1].is_output)) {
      since_a = places[i - 1].tensors->time;
      since_b = places[i - 1].tensors->time_b;
    }
    // A batch has no place, so a call that takes only that would seem to begin earlier than it did.
    place.since_a = place.is_output ? std::max(since_a, place.call->a->begin) : since_a;
    place.since_b =
        std::min(place.is_output ? std::max(since_b, place.call->b->begin) : since_b, place.tensors->time_b);
    for (const CallPair* fused : place.span) {
      if (fused->a->end > place.tensors->time) continue;
      place.since_a = std::min(place.since_a, fused->a->begin);
      place.since_b = std::min(place.since_b, fused->b->begin);
    }
  }
  return places;
}

}  // namespace traindiff
