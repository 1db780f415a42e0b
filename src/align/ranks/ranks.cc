#include "align/ranks/ranks.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace traindiff::ranks {
namespace {

template <typename Items, typename Number>
RankList sorted_ranks(const Items& items, Number number) {
  RankList ranks;
  std::ranges::transform(items, std::back_inserter(ranks), number);
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

}  // namespace

const Spread* Ranks::find(std::string_view parameter) const {
  const auto place = places.find(parameter);
  return place == places.end() ? nullptr : &parameters[place->second];
}

RankList Ranks::holding(std::string_view name) const {
  for (; !name.empty(); name = owner_of(name)) {
    RankList ranks;
    for (auto place = places.lower_bound(name); place != places.end() && place->first.starts_with(name); ++place) {
      if (place->first.size() > name.size() && place->first[name.size()] != '.') continue;
      for (const auto& piece : parameters[place->second].pieces) unite(ranks, ranks_of(piece));
    }
    if (!ranks.empty()) return ranks;
  }
  return sorted_ranks(all, &Rank::number);
}

std::vector<std::pair<int64_t, std::string_view>> Ranks::counts() const {
  std::set<int64_t> sources;
  int64_t trained = 0;
  for (const Line& line : lines) {
    if (!line.first().micro_batch->trains) continue;
    sources.insert(line.first().rank->number);
    ++trained;
  }
  const auto shares = std::max<int64_t>(std::ssize(sources), 1);
  std::vector<std::pair<int64_t, std::string_view>> counts{{world_size, "the world size"},
                                                           {trained / shares, "the number of micro-batches"},
                                                           {shares, "the number of data-parallel ranks"},
                                                           {trained, "the number of micro-batches on all ranks"}};
  for (int64_t size = 2; size < world_size; ++size) {
    if (world_size % size == 0) counts.emplace_back(size, "the size of a group of ranks");
  }
  std::erase_if(counts, [](const auto& count) { return count.first < 2; });
  return counts;
}

RankList ranks_of(const Peers& peers) {
  return sorted_ranks(peers, [](const Pass* pass) { return pass->rank->number; });
}

RankList ranks_of(const std::vector<Holder>& holders) {
  return sorted_ranks(holders, [](const Holder& holder) { return holder.rank->number; });
}

void unite(RankList& ranks, const RankList& more) {
  RankList both;
  std::ranges::set_union(ranks, more, std::back_inserter(both));
  ranks = std::move(both);
}

const Fingerprint* main_batch(const MicroBatch& micro_batch) {
  const Fingerprint* largest = nullptr;
  for (const Event* event : micro_batch.data) {
    const Fingerprint& tensor = *event->tensor;
    // A mask or a table of positions can be larger than the tokens, but is the same for every sample.
    const auto worth = [](const Fingerprint& each) {
      const auto differs = [&](const SampleSummary& sample) { return sample.hash != each.samples.front().hash; };
      return std::pair(std::ranges::any_of(each.samples, differs),
                       each.samples.size() > 1 ? element_count(each.shape) : 0);
    };
    if (event->kind == Kind::batch && (largest == nullptr || worth(tensor) > worth(*largest))) largest = &tensor;
  }
  return largest;
}

}  // namespace traindiff::ranks
