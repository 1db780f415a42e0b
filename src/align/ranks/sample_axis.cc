#include "align/ranks/sample_axis.h"

#include <map>
#include <set>
#include <utility>

namespace traindiff::ranks {
namespace {

std::set<double> batch_sizes(const std::vector<RankStep>& steps) {
  std::set<double> sizes;
  for (const RankStep& rank : steps) {
    // What a stage received comes first among its batch events.
    std::set<uint32_t> seen;
    for (const Event& event : rank.step.events) {
      if (event.kind != Kind::batch || !event.tensor || event.tensor->shape.empty()) continue;
      if (seen.insert(event.micro_batch).second && !event.attributes.contains("@received")) {
        sizes.insert(static_cast<double>(event.tensor->shape.front()));
      }
    }
  }
  return sizes;
}

}  // namespace

void choose_sample_axes(std::vector<RankStep>& steps) {
  const std::set<double> sizes = batch_sizes(steps);
  for (RankStep& rank : steps) {
    std::vector<Event>& events = rank.step.events;
    for (size_t time = 1; time < events.size(); ++time) {
      Event& event = events[time];
      if (event.kind != Kind::alternative || !event.tensor) continue;
      const auto size = number(event.attributes, "@batch_size");
      if (size && sizes.contains(*size) && !sizes.contains(number(event.attributes, "@instead_of").value_or(*size))) {
        std::swap(events[time - 1].tensor, event.tensor);
      }
    }
  }
}

}  // namespace traindiff::ranks
