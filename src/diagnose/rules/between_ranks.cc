#include "diagnose/rules/between_ranks.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <tuple>
#include <utility>

#include "align/threads.h"
#include "diagnose/rank_places.h"
#include "finding/words.h"

namespace traindiff::rules {
namespace {

// If so, a fault in the forward or the backward pass gives each of them another gradient.
bool shares_layers(const IndexedStep& step) {
  return std::ranges::any_of(step.ranks->lines,
                             [](const ranks::Line& line) { return line.stages.front().front().size() > 1; });
}

void compare_jobs(const StepMeasurements& m, std::array<BetweenRanks, 2>& jobs, Candidates& out) {
  const StepPair& step = m.step;
  if (!step.parallel()) return;
  const std::array runs = {&step.a, &step.b};
  std::array<std::vector<Finding>, 2> found;
  in_parallel(2, step.a.ranks->events, [&](size_t run) {
    if (has_several_ranks(*runs.at(run))) jobs.at(run).find(*runs.at(run), found.at(run));
  });
  for (Finding& finding : found[1]) {
    if (finding.where) finding.where = name_in_a(step, *finding.where);
  }
  for (const size_t run : {1, 0}) {
    for (Finding finding : found.at(run)) {
      const bool in_both = std::ranges::any_of(found.at(1 - run), [&](const Finding& other) {
        return other.cause == finding.cause && other.phase == finding.phase && other.where == finding.where;
      });
      finding.step = step.index;
      finding.run = in_both ? Side::both : side(run == 1);
      const RankJudge judge = jobs[0].judge;
      const bool is_fault = judge != nullptr ? judge(m, run == 1, in_both, finding) : !in_both;
      Relations relations = is_fault ? relations_between_ranks(finding) : Relations{.group = "ranks"};
      if (jobs[0].explains_gradients) relations.symptom = runs.at(run);
      if (is_fault && finding.phase > Phase::forward && shares_layers(*runs.at(run)))
        relations.effect_of =
            std::max(relations.effect_of, m.parted_before(Stage::reduction) ? EffectOf::anything : EffectOf::this_step);
      out.add(is_fault ? Standing::fault : Standing::note, std::move(finding), std::move(relations));
    }
  }
}

}  // namespace

Relations relations_between_ranks(const Finding& finding) {
  // Copies that have once had other gradients or values go on to differ in every way. And an optimizer whose ranks
  // differ seems, as a whole, to follow another formula.
  Relations relations{
      .group = "ranks", .explains = {Cause::optim_rule}, .follows = {Cause::replica_drift, Cause::grad_unsynced}};
  if (finding.cause == Cause::replica_drift) relations.effect_of = EffectOf::anything;
  if (family_of(finding.cause) == "optim") relations.explains.push_back(finding.cause);
  if (finding.cause == Cause::data_duplicate)
    relations.explains.insert(relations.explains.end(), {Cause::data_order, Cause::data_values});
  if (finding.phase >= Phase::backward) {
    relations.stage = Stage::reduction;
    // A job's weights are compared by their first copies, which may be right while another rank computes with its own.
    relations.explains.push_back(Cause::model_forward);
  }
  return relations;
}

Rule between_ranks(Rule rule, const BetweenRanks& how) {
  rule.diff_step = [jobs = std::array{how, how}](const StepMeasurements& m, Candidates& out) mutable {
    compare_jobs(m, jobs, out);
  };
  if (rule.check_ranks) return rule;
  rule.check_ranks = [how](const IndexedStep& step, int64_t index, Candidates& out) {
    std::vector<Finding> found;
    if (has_several_ranks(step)) how.find(step, found);
    for (Finding& finding : found) {
      finding.step = index;
      Relations relations = relations_between_ranks(finding);
      relations.follows.push_back(Cause::nonfinite_origin);  // copies of a NaN need not have the same bits
      if (how.explains_gradients) relations.symptom = &step;
      out.fault(std::move(finding), std::move(relations));
    }
  };
  return rule;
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

}  // namespace traindiff::rules
