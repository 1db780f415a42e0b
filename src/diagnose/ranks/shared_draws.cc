#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "diagnose/generators.h"
#include "diagnose/ranks/rank_rules.h"

namespace traindiff {
namespace {

// Fewer values can have the same statistics by design, as a pattern does.
constexpr uint64_t kFewestValues = 32;

// A container may draw to skip a layer, and all ranks must agree on that.
bool draws_masks(const Call& call) {
  return call.is_leaf() || std::ranges::any_of(*call.attributes, [&](const auto& entry) {
           return entry.first.find("dropout") != std::string::npos &&
                  number(*call.attributes, entry.first).value_or(0) > 0;
         });
}

// The first call that draws, and its generator's state before that.
std::optional<std::pair<const Call*, std::string>> first_draw(const ranks::Pass& pass) {
  for (const Call* call : pass.micro_batch->calls) {
    const Event* draw = draws_masks(*call) ? draw_between(pass.rank->step, call->begin, call->end) : nullptr;
    if (draw != nullptr) return std::pair(call, state_before(pass.rank->step, *draw));
  }
  return std::nullopt;
}

// Initial values that were drawn have many sizes, where those of an identity or a repeated table have few.
bool looks_drawn(const Fingerprint& weight) {
  return weight.statistics.count >= kFewestValues && weight.statistics.zeros <= weight.statistics.count / 4 &&
         weight.statistics.min < 0 && weight.statistics.max > 0;
}

}  // namespace

void judge_equal_shards(const IndexedStep& step, std::vector<Finding>& findings) {
  for (const ranks::Spread& spread : step.ranks->parameters) {
    const auto parts = copies_of(spread, [](const Parameter& parameter) { return &parameter.weight(); });
    if (parts.size() < 2) continue;
    const Fingerprint& first = parts.front().front().parameter->weight();
    ranks::RankList equal;
    for (const std::vector<ranks::Holder>& part : parts | std::views::drop(1)) {
      if (looks_drawn(first) && same_values(first, part.front().parameter->weight()))
        ranks::unite(equal, ranks::ranks_of(part));
    }
    if (equal.empty()) continue;
    ranks::unite(equal, ranks::ranks_of(parts.front()));
    add_place(
        findings,
        {.cause = "rng.shared",
         .phase = Phase::setup,
         .where = spread.name,
         .ranks = equal,
         .summary = "Its shards start with the same values, as ranks with one seed draw them.",
         .fix = "initialise the whole tensor and then shard it, or seed each shard's rank differently for that draw."});
  }
}

void judge_shared_draws(const IndexedStep& step, std::vector<Finding>& findings) {
  // By stage and state: the first line that drew from it, and where.
  std::map<std::pair<size_t, std::string>, const ranks::Pass*> seen;
  std::optional<Finding> finding;
  for (const ranks::Line& line : step.ranks->lines) {
    for (size_t stage = 0; stage < line.stages.size() && line.first().micro_batch->trains; ++stage) {
      for (const ranks::Peers& peers : line.stages[stage]) {
        const ranks::Pass& pass = *peers.front();
        const auto draw = first_draw(pass);
        if (!draw || draw->second.empty()) continue;
        const ranks::Pass& first = *seen.try_emplace({stage, draw->second}, &pass).first->second;
        if (first.rank == pass.rank) continue;
        if (!finding) {
          finding = {
              .cause = "rng.shared",
              .phase = Phase::forward,
              .where = std::string(draw->first->name),
              .summary = fmt::format("Ranks {} and {} have other samples, and draw the same random numbers for them.",
                                     first.rank->number, pass.rank->number),
              .fix = "once the model is built, seed each data-parallel rank differently, such as with seed + rank."};
        }
        ranks::unite(finding->ranks, {first.rank->number});
        ranks::unite(finding->ranks, {pass.rank->number});
      }
    }
  }
  if (finding) findings.push_back(std::move(*finding));
}

}  // namespace traindiff
