#include "align/ranks/lines.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "fingerprint/keys.h"

namespace traindiff::ranks {
namespace {

using Batches = std::vector<const Fingerprint*>;

// Sums of float32 values are this close when they are taken in other parts.
constexpr double kSameSum = 1e-5;

uint64_t content_of(const MicroBatch& micro_batch) {
  uint64_t hash = 0;
  // The shards of one distributed batch belong together, whatever each holds.
  const auto add = [&](const Fingerprint& tensor) {
    hash =
        (hash * sample_key(0)) + (tensor.shard ? 0 : tensor.hash) + static_cast<uint64_t>(element_count(tensor.shape));
  };
  for (const Event* event : micro_batch.data) {
    if (event->kind == Kind::batch) add(*event->tensor);
  }
  if (hash != 0) return hash;
  // A compiled step shows no batch.
  for (const Event* event : micro_batch.data) add(*event->tensor);
  for (const Event* event : micro_batch.losses) add(*event->tensor);
  return hash;
}

bool trains(const Line& line) {
  return line.first().micro_batch->trains && main_batch(*line.first().micro_batch) != nullptr;
}

int64_t elements(const Batches& batches) {
  int64_t total = 0;
  for (const Fingerprint* batch : batches) total += element_count(batch->shape);
  return total;
}

// The places of `parts` lines, `spacing` apart, that make the line with this index.
std::vector<size_t> group(size_t index, size_t parts, size_t spacing) {
  std::vector<size_t> places(parts);
  for (size_t part = 0; part < parts; ++part)
    places[part] = (((index / spacing * parts) + part) * spacing) + (index % spacing);
  return places;
}

// How many joined samples the other run has too.
int64_t agreement(const Batches& own, const Batches& others, size_t parts, size_t spacing) {
  std::vector<double> wanted;
  for (const Fingerprint* batch : others) {
    for (const SampleSummary& sample : batch->samples) wanted.push_back(sample.sum_squares);
  }
  std::erase_if(wanted, [](double value) { return std::isnan(value); });
  std::ranges::sort(wanted);
  int64_t found = 0;
  for (size_t index = 0; index < own.size() / parts; ++index) {
    const std::vector<size_t> places = group(index, parts, spacing);
    for (size_t sample = 0; sample < own[places.front()]->samples.size(); ++sample) {
      double sum = 0;
      for (const size_t place : places)
        sum += sample < own[place]->samples.size() ? own[place]->samples[sample].sum_squares : 0;
      const auto next = std::ranges::lower_bound(wanted, sum * (1 - kSameSum));
      found += next != wanted.end() && *next <= sum * (1 + kSameSum) ? 1 : 0;
    }
  }
  return found;
}

// Parts of one sequence are most likely on neighbouring ranks, at the same place among each rank's micro-batches.
size_t best_spacing(const std::vector<const Line*>& lines, const Batches& own, const Batches& others, size_t parts) {
  const size_t count = lines.size() / parts;
  const auto on_first_rank = static_cast<size_t>(std::ranges::count_if(
      lines, [&](const Line* line) { return line->first().rank == lines.front()->first().rank; }));
  size_t best = count % on_first_rank == 0 ? on_first_rank : 1;
  int64_t most = agreement(own, others, parts, best);
  for (size_t spacing = 1; spacing <= count; ++spacing) {
    const int64_t found = count % spacing == 0 ? agreement(own, others, parts, spacing) : 0;
    if (found > most) std::tie(best, most) = std::pair(spacing, found);
  }
  return best;
}

}  // namespace

std::vector<Line> find_lines(const Ranks& ranks) {
  using Content = std::tuple<bool, bool, uint64_t>;
  std::map<std::pair<const Rank*, Content>, size_t> repeats;
  std::map<std::pair<Content, size_t>, size_t> places;
  std::unordered_map<const Pass*, size_t> line_of;
  std::vector<Line> lines;
  for (int stage = 0; stage < ranks.stages; ++stage) {
    for (const Pass& pass : ranks.passes) {
      if (pass.stage != stage) continue;
      size_t place = 0;
      if (stage == 0) {
        const Content content{pass.micro_batch->trains, pass.micro_batch->after_update, content_of(*pass.micro_batch)};
        place = places.try_emplace({content, repeats[{pass.rank, content}]++}, lines.size()).first->second;
        if (place == lines.size()) lines.emplace_back();
      } else {
        place = line_of.at(pass.upstream);
      }
      line_of[&pass] = place;
      if (std::ssize(lines[place].stages) == stage) lines[place].stages.emplace_back(1);
      lines[place].stages[stage].front().push_back(&pass);
    }
  }
  return lines;
}

std::vector<const Fingerprint*> batches_of(const std::vector<Line>& lines) {
  Batches batches;
  for (const Line& line : lines) {
    if (trains(line)) batches.push_back(main_batch(*line.first().micro_batch));
  }
  return batches;
}

bool join_sequences(std::vector<Line>& lines, const std::vector<const Fingerprint*>& others) {
  const Batches own = batches_of(lines);
  if (own.empty() || others.empty() || elements(own) != elements(others)) return false;
  const int64_t size = sample_size(*own.front());
  const int64_t other_size = sample_size(*others.front());
  if (size == 0 || other_size == 0 || size == other_size) return false;
  const auto parts = static_cast<size_t>(std::lcm(size, other_size) / size);
  const auto other_parts = static_cast<size_t>(std::lcm(size, other_size) / other_size);
  if (own.size() % parts != 0 || others.size() % other_parts != 0) return false;
  if (parts == 1) return true;

  std::vector<const Line*> training;
  for (const Line& line : lines) {
    if (trains(line)) training.push_back(&line);
  }
  // Passes without gradients are left out: nothing here tells how they are split.
  std::vector<Line> joined;
  const size_t spacing = best_spacing(training, own, others, parts);
  for (size_t index = 0; index < own.size() / parts; ++index) {
    Line& line = joined.emplace_back();
    for (const size_t place : group(index, parts, spacing)) {
      line.stages.resize(std::max(line.stages.size(), training[place]->stages.size()));
      for (size_t stage = 0; stage < training[place]->stages.size(); ++stage) {
        line.stages[stage].push_back(training[place]->stages[stage].front());
      }
    }
  }
  lines = std::move(joined);
  return true;
}

void keep_repeats(std::vector<Line>& lines, const std::vector<const Fingerprint*>& others) {
  const int64_t own = elements(batches_of(lines));
  if (own == 0 || elements(others) <= own || elements(others) % own != 0) return;
  const auto times = static_cast<size_t>(elements(others) / own);
  std::unordered_map<uint64_t, size_t> counts;
  for (const Fingerprint* batch : others) {
    for (const SampleSummary& sample : batch->samples) ++counts[sample.hash];
  }
  const auto repeated = [&](const auto& count) { return count.second % times == 0; };
  const auto fits = [&](const Line& line) {
    return !trains(line) || (line.stages.size() == 1 && line.stages.front().front().size() == times);
  };
  if (counts.empty() || !std::ranges::all_of(counts, repeated) || !std::ranges::all_of(lines, fits)) return;
  std::vector<Line> apart;
  for (const Line& line : lines) {
    if (!trains(line)) apart.push_back(line);
    for (size_t peer = 0; trains(line) && peer < times; ++peer)
      apart.push_back({{{{line.stages.front().front()[peer]}}}});
  }
  lines = std::move(apart);
}

}  // namespace traindiff::ranks
