#include "align/ranks/slices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "align/ranks/tensors.h"

namespace traindiff::ranks {
namespace {

// Every order is tried: 40,320 sums of hashes.
constexpr size_t kMostReordered = 8;

}  // namespace

std::vector<std::string> slicings(const Holder& holder, size_t slices) {
  const std::vector<Event>& events = holder.rank->step.step().events;
  const int64_t elements = element_count(holder.parameter->weight().shape);
  std::vector<std::string> labels;
  for (size_t time = holder.rank->step.time_of(*holder.parameter->start) + 1; time < events.size(); ++time) {
    const Event& event = events[time];
    if (event.kind != Kind::alternative) break;
    const std::string label = text(event.attributes, "@slicing").value_or("/");
    if (event.tensor && label.find('/') == std::string::npos && elements > 0 &&
        element_count(event.tensor->shape) / elements == static_cast<int64_t>(slices)) {
      labels.push_back(label);
    }
  }
  return labels;
}

std::optional<Fingerprint> join_slices(const std::vector<Holder>& holders, EventOf event, const std::string& label) {
  Tensors slices;
  for (const Holder& holder : holders) {
    const Event* own = holder.parameter->*event;
    slices.push_back(own == nullptr ? nullptr : holder.rank->step.as_slice(*own, label));
    if (slices.back() == nullptr) return std::nullopt;
  }
  std::optional<Fingerprint> whole = join(slices, Unequal::first);
  return whole && !whole->shard ? whole : std::nullopt;
}

std::optional<std::string> other_order(const std::vector<Holder>& holders, const std::string& label,
                                       const Fingerprint& whole) {
  if (holders.size() > kMostReordered) return std::nullopt;
  std::vector<std::vector<uint64_t>> hashes;  // of each holder's slice in each place
  for (const Holder& holder : holders) {
    const IndexedStep& step = holder.rank->step;
    const Fingerprint* own = step.as_slice(*holder.parameter->start, label);
    if (own == nullptr || own->shape != whole.shape) return std::nullopt;
    hashes.emplace_back();
    for (size_t place = 0; place < holders.size(); ++place) {
      const Fingerprint* moved = step.as_slice(*holder.parameter->start, fmt::format("{}/{}", label, place));
      hashes.back().push_back((moved != nullptr ? moved : own)->hash);
    }
  }
  std::vector<size_t> order(holders.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    uint64_t hash = 0;
    for (size_t holder = 0; holder < order.size(); ++holder) hash += hashes[holder][order[holder]];
    if (hash == whole.hash) return fmt::format("{}", fmt::join(order, ", "));
  } while (std::ranges::next_permutation(order).found);
  return std::nullopt;
}

}  // namespace traindiff::ranks
