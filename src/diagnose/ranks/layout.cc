#include "diagnose/ranks/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "align/ranks/ranks.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

constexpr double kFactorSlack = 0.01;

std::optional<double> data_group_of(const Parameter& parameter) {
  return number(parameter.start->attributes, "@data_group");
}

// Whether data-parallel groups hold other shards of it, as they do of a tensor-parallel layer.
bool is_cut_across_groups(const ranks::Spread& spread) {
  std::map<double, std::set<Shape>> offsets;
  for (const ranks::Holder& holder : spread.pieces.front()) {
    const auto& shard = holder.parameter->weight().shard;
    if (const auto group = data_group_of(*holder.parameter); group && shard) offsets[*group].insert(shard->offset);
  }
  return offsets.size() > 1 && offsets.begin()->second != offsets.rbegin()->second;
}

// Ranks that share a layer are in other data-parallel groups, so each batch must reach more than one group.
bool feeds_sharers_apart(const ranks::Ranks& job) {
  const auto in_one_group = [](const ranks::Line& line) {
    std::set<std::optional<double>> groups;
    for (const ranks::Pass* pass : line.stages.front().front()) {
      const auto& parameters = pass->rank->step.parameters;
      groups.insert(parameters.empty() ? std::nullopt : data_group_of(parameters.front()));
    }
    return line.stages.front().size() == 1 && groups.size() == 1;
  };
  return job.missing.empty() && std::ranges::all_of(job.lines, in_one_group) &&
         std::ranges::any_of(job.parameters, is_cut_across_groups);
}

}  // namespace

void JobLayouts::learn(const StepPair& step) {
  if (!step.parallel()) return;
  ranks_a_ = static_cast<double>(step.a.ranks->world_size);
  ranks_b_ = static_cast<double>(step.b.ranks->world_size);
  lacks_ranks_ |= step.lacks_ranks();
  for (const bool is_b : {false, true}) {
    if (step.index == 0 && feeds_sharers_apart(*(is_b ? step.b : step.a).ranks)) fed_apart_ = side(is_b);
  }
  updates_by_hand_ |= !step.a.has_optimizer && !step.b.has_optimizer;
  const auto updated = [](const ParameterPair& pair) { return pair.updated || pair.applied; };
  const auto scaled = [](const ParameterPair& pair) {
    return pair.gradient && pair.gradient->fit == Gap::Fit::grids && std::abs(pair.gradient->scale) > kFactorSlack &&
           pair.gradient->rest < kFactorSlack * pair.gradient->error;
  };
  left_factor_open_ |=
      step.index == 0 && std::ranges::none_of(step.parameters, updated) && std::ranges::any_of(step.parameters, scaled);
}

// An update by hand does not show the gradient that it uses, so a factor on that looks like another rate.
void JobLayouts::revise_rate(Finding& finding) const {
  const double factor = number(finding.evidence, "b").value_or(0) / number(finding.evidence, "a").value_or(0);
  const double sizes = ranks_b_ / ranks_a_;
  const bool summed = std::abs((factor / sizes) - 1) < kFactorSlack;
  const bool divided = std::abs((factor * sizes) - 1) < kFactorSlack;
  if (sizes == 1 || (!summed && !divided)) return;
  finding.cause = "grad.scale";
  finding.phase = Phase::backward;
  finding.summary = fmt::format(
      "b's updates are {} times a's, which is {}the world size. They are written by hand, so the factor may be on the "
      "gradients or on the learning rate.",
      precise(factor), factor < 1 ? "1 / " : "");
  finding.evidence = {{"factor", factor}};
  finding.fix = "take the mean of the ranks' gradients, exactly once, and keep a's learning rate.";
}

void JobLayouts::revise(std::vector<Finding>& findings) const {
  // Once ranks are known to differ in a setting, what it does to the joined run is no second finding.
  for (size_t i = 0; i < findings.size(); ++i) {
    const Finding own = findings[i];
    if (!own.cause.starts_with("optim.") || !own.evidence.contains("setting") || own.evidence.contains("a")) continue;
    std::erase_if(findings, [&](const Finding& other) {
      return other.cause == own.cause && other.step >= own.step && other.evidence.contains("a");
    });
  }
  for (Finding& finding : findings) {
    if (updates_by_hand_ && finding.cause == "optim.lr" && finding.step == 0) revise_rate(finding);
    if (fed_apart_ && finding.cause == "model.forward" && finding.step == 0 &&
        !finding.evidence.contains("attribute")) {
      finding.summary =
          fmt::format("Ranks that share a layer are given other batches, so {} combines parts of other samples.",
                      finding.where.value_or("").empty() ? "the model" : *finding.where);
      finding.cause = "data.values";
      finding.phase = Phase::data;
      finding.run = *fed_apart_;
      finding.where.reset();
      finding.ranks.resize(static_cast<size_t>(finding.run == Side::b ? ranks_b_ : ranks_a_));
      std::iota(finding.ranks.begin(), finding.ranks.end(), 0);
      finding.fix =
          "choose each rank's samples by its rank in the data-parallel group, and not by its global or tensor-parallel "
          "rank.";
    }
    if (lacks_ranks_ && (finding.cause == "model.backward" || finding.cause == "grad.lost")) {
      finding.cause = "unexplained";
      finding.summary = "The gradients differ. With a rank missing, the loss and the reduction can't be judged.";
      finding.fix = "copy in the missing rank's files, or record the job again.";
    }
  }
  // Such ranks count on one batch to keep their copies equal.
  if (fed_apart_ && std::ranges::count(findings, "data.values", &Finding::cause) > 0)
    std::erase_if(findings, [](const Finding& finding) { return finding.cause == "grad.unsynced"; });
}

}  // namespace traindiff
