#include "diagnose/ranks/rank_rules.h"

#include <algorithm>
#include <tuple>

namespace traindiff {

std::vector<Finding> RankRules::judge(const IndexedStep& step) {
  std::vector<Finding> findings;
  if (step.ranks == nullptr || step.ranks->all.size() < 2) return findings;
  drift_.judge_start(step, findings);
  const bool is_first = step.step().detailed && (!std::exchange(started_, true) || step.builds_model());
  if (is_first && findings.empty()) judge_equal_shards(step, findings);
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
  const Shard whole;
  std::vector<std::vector<ranks::Holder>> lists;
  for (const std::vector<ranks::Holder>& piece : spread.pieces) {
    std::vector<std::pair<const Shard*, const ranks::Holder*>> held;
    for (const ranks::Holder& holder : piece) {
      const Fingerprint* own = tensor(*holder.parameter);
      if (own != nullptr && own->statistics.count > 0) held.emplace_back(own->shard ? &*own->shard : &whole, &holder);
    }
    const auto place = [](const auto& each) { return std::tie(each.first->offset, each.first->shape); };
    std::ranges::stable_sort(held, {}, place);
    for (size_t i = 0; i < held.size(); ++i) {
      if (i == 0 || place(held[i]) != place(held[i - 1])) lists.emplace_back();
      lists.back().push_back(*held[i].second);
    }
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
