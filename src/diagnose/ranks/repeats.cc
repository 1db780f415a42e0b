// Ranks that share a layer are given one batch on purpose. Ranks that do the very same work with it are not.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "align/ranks/tensors.h"
#include "diagnose/generators.h"
#include "diagnose/ranks/rank_rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

using ranks::Pass;

// Smaller samples repeat by chance.
constexpr int64_t kSmallestSample = 8;

bool same_outputs(const Pass& first, const Pass& second) {
  return std::ranges::equal(first.micro_batch->calls, second.micro_batch->calls, [](const Call* x, const Call* y) {
    return std::ranges::equal(x->outputs, y->outputs,
                              [](const Slot& p, const Slot& q) { return ranks::are_copies(*p.tensor, *q.tensor); });
  });
}

std::optional<double> data_group(const Pass& pass) {
  for (const Parameter& parameter : pass.rank->step.parameters) {
    if (const auto group = number(parameter.start->attributes, "@data_group")) return group;
  }
  return std::nullopt;
}

bool repeats(const Pass& first, const Pass& second) {
  const std::vector<const Call*>& calls = first.micro_batch->calls;
  if (data_group(first) || data_group(second)) {
    const bool draws = !calls.empty() && draw_between(first.rank->step, calls.front()->begin,
                                                      std::max(calls.front()->end, calls.back()->end)) != nullptr;
    return data_group(first) == data_group(second) && (draws || same_outputs(first, second));
  }
  const auto same_weight = [](const Parameter& x, const Parameter& y) {
    return ranks::are_copies(x.weight(), y.weight());
  };
  return std::ranges::equal(first.rank->step.parameters, second.rank->step.parameters, same_weight) &&
         same_outputs(first, second);
}

// How many times the line's work is done: in every stage, by that many ranks.
size_t repetitions(const ranks::Line& line) {
  size_t fewest = line.stages.front().front().size();
  for (const std::vector<ranks::Peers>& stage : line.stages) {
    const ranks::Peers& peers = stage.front();
    const auto repeating = std::ranges::count_if(
        peers, [&](const Pass* pass) { return pass == peers.front() || repeats(*peers.front(), *pass); });
    fewest = std::min(fewest, static_cast<size_t>(repeating));
  }
  return fewest;
}

// The ranks that have samples of another's batch, if most samples are such.
ranks::RankList overlapping(const std::vector<const ranks::Line*>& lines) {
  std::unordered_map<uint64_t, ranks::RankList> holders;
  size_t samples = 0;
  for (const ranks::Line* line : lines) {
    const Fingerprint* batch = ranks::main_batch(*line->first().micro_batch);
    if (batch == nullptr || line->stages.front().size() > 1 ||
        element_count(batch->shape) < kSmallestSample * std::ssize(batch->samples))
      return {};
    for (const SampleSummary& sample : batch->samples) {
      ranks::RankList& ranks = holders[sample.hash];
      // Data that repeats on one rank, such as padding, repeats between ranks too.
      if (std::ranges::binary_search(ranks, line->first().rank->number)) return {};
      ranks::unite(ranks, {line->first().rank->number});
      ++samples;
    }
  }
  ranks::RankList all;
  size_t shared = 0;
  for (const auto& [hash, ranks] : holders) {
    if (ranks.size() < 2) continue;
    shared += ranks.size();
    ranks::unite(all, ranks);
  }
  return 2 * shared >= samples ? all : ranks::RankList();
}

}  // namespace

void RepeatRule::judge(const IndexedStep& step, std::vector<Finding>& findings) {
  std::vector<const ranks::Line*> lines;
  for (const ranks::Line& line : step.ranks->lines) {
    if (line.first().micro_batch->trains && ranks::main_batch(*line.first().micro_batch) != nullptr)
      lines.push_back(&line);
  }
  if (lines.empty()) return;
  Finding finding{.cause = "data.duplicate", .phase = Phase::data};
  size_t times = 1;
  for (const ranks::Line* line : lines) {
    const ranks::Peers& peers = line->stages.front().front();
    if (step.step().detailed) sharing_ = peers.size() / repetitions(*line);
    if (sharing_ == 0 || peers.size() <= sharing_) continue;
    times = std::max(times, peers.size() / sharing_);
    ranks::unite(finding.ranks, ranks::ranks_of(peers));
  }
  if (times > 1) {
    finding.summary = fmt::format("{} data-parallel ranks are given the same batch, and do the same work.", times);
    finding.evidence = {{"copies", static_cast<int64_t>(times)}};
  } else {
    finding.ranks = overlapping(lines);
    finding.summary = "Most of the step's samples are on more than one rank.";
  }
  finding.fix =
      "split the data by the data-parallel rank, as DistributedSampler does, with one shuffling seed for all ranks.";
  if (std::exchange(repeated_, !finding.ranks.empty()) && !finding.ranks.empty())
    findings.push_back(std::move(finding));
}

}  // namespace traindiff
