#include "diagnose/ranks/rank_rules.h"

#include <algorithm>

namespace traindiff {

std::vector<Finding> RankRules::judge(const IndexedStep& step) {
  std::vector<Finding> findings;
  if (step.ranks == nullptr || step.ranks->all.size() < 2) return findings;
  if (step.step().detailed && (!std::exchange(started_, true) || !step.all(Kind::model).empty()))
    judge_equal_shards(step, findings);
  drift_.judge_start(step, findings);
  repeats_.judge(step, findings);
  judge_shared_draws(step, findings);
  if (!step.step().complete || step.skipped) return findings;
  if (!judge_local_clipping(step, findings)) judge_copies(step, findings);
  settings_.judge(step, findings);
  drift_.judge_update(step, findings);
  return findings;
}

std::vector<std::vector<ranks::Holder>> copies_of(const ranks::Spread& spread,
                                                  const Fingerprint* (*tensor)(const Parameter&)) {
  std::vector<std::vector<ranks::Holder>> lists;
  for (const std::vector<ranks::Holder>& piece : spread.pieces) {
    std::map<std::pair<Shape, Shape>, std::vector<ranks::Holder>> places;
    for (const ranks::Holder& holder : piece) {
      const Fingerprint* own = tensor(*holder.parameter);
      if (own == nullptr || own->statistics.count == 0) continue;
      const Shard shard = own->shard.value_or(Shard{});
      places[{shard.offset, shard.shape}].push_back(holder);
    }
    for (auto& [place, holders] : places) lists.push_back(std::move(holders));
  }
  return lists;
}

void add_place(std::vector<Finding>& findings, Finding finding) {
  const auto known = std::ranges::find_if(
      findings, [&](const Finding& other) { return other.cause == finding.cause && other.phase == finding.phase; });
  if (known == findings.end()) {
    findings.push_back(std::move(finding));
    return;
  }
  ++known->count;
  ranks::unite(known->ranks, finding.ranks);
}

}  // namespace traindiff
