#include "diagnose/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "align/ranks/joiner.h"
#include "diagnose/endings.h"
#include "diagnose/ledger.h"
#include "diagnose/ranks/rank_rules.h"
#include "trace/step_summary.h"

namespace traindiff {
namespace {

class Examination {
 public:
  void add(const IndexedStep& step, Report& report) {
    const int64_t index = report.coverage.steps++;
    // A job may first train the plain model on every rank, to compare its parallel one with.
    if (!step.all(Kind::model).empty() && repeats_ && !repeats_->evidence.contains("wrapped")) {
      repeats_->summary += " Another model is built later, so this one is taken for a baseline.";
      repeats_->fix.clear();
      ledger_.note(*std::exchange(repeats_, std::nullopt));
    }
    for (Finding& finding : ranks_.judge(step)) {
      finding.step = index;
      if (finding.cause == "data.duplicate") {
        if (!repeats_) repeats_ = std::move(finding);
        if (is_wrapped(step)) repeats_->evidence.emplace("wrapped", true);
        continue;
      }
      const bool may_follow =
          finding.cause == "replica.drift" || ledger_.has("replica.drift") || ledger_.has("grad.unsynced");
      ledger_.add(std::move(finding), "", may_follow ? Ledger::Basis::residual : Ledger::Basis::firm);
    }
    judge_loss(step, index);
    for (const ranks::Rank& rank : step.ranks->all) {
      report.coverage.compared += std::ranges::count_if(
          rank.step.step().events, [](const Event& event) { return event.tensor && event.kind != Kind::alternative; });
    }
    if (step.step().detailed)
      report.coverage.judged_steps = {report.coverage.judged_steps.value_or(std::pair(index, index)).first, index};
  }

  void finish(Report& report) {
    if (repeats_) {
      repeats_->evidence.erase("wrapped");
      ledger_.add(*repeats_);
    }
    for (Finding& finding : ledger_.findings()) report.findings.push_back(std::move(finding));
    for (Finding& note : ledger_.notes()) report.notes.push_back(std::move(note));
  }

 private:
  static bool is_wrapped(const IndexedStep& step) {
    return std::ranges::any_of(step.parameters,
                               [](const Parameter& each) { return each.start->attributes.contains("@data_group"); });
  }

  void judge_loss(const IndexedStep& step, int64_t index) {
    Finding finding{.cause = "nonfinite.origin",
                    .step = index,
                    .phase = Phase::loss,
                    .summary = "The loss is not finite.",
                    .fix =
                        "compare it with a run that stays finite, in steps with detail, to see which module makes the "
                        "first such value."};
    for (const ranks::Rank& rank : step.ranks->all) {
      // A loss scaler recovers from a scaled loss that overflows.
      if (!rank.step.skipped && !std::isfinite(step_loss(rank.step.step()).value_or(0)))
        finding.ranks.push_back(rank.number);
    }
    if (!finding.ranks.empty()) ledger_.add(std::move(finding));
  }

  RankRules ranks_;
  Ledger ledger_;
  std::optional<Finding> repeats_;
};

}  // namespace

Report check(const Recording& recording) {
  Report report{.verdict = Verdict::healthy, .one_run = true};
  std::vector<Finding> gaps;
  for (Job& job : open_jobs(recording)) {
    ranks::Joiner joiner(job.world_size(), job.missing_ranks());
    Examination examination;
    while (auto steps = job.next()) {
      ranks::Joined joined = joiner.join(std::move(*steps));
      examination.add(IndexedStep(std::move(joined.step), joined.ranks.get()), report);
    }
    job.drain();
    examination.finish(report);
    if (auto failure = failure_in(job, recording.name)) {
      failure->fix = "read that process's own error message.";
      report.findings.push_back(std::move(*failure));
    }
    for (const std::string& remark : job.remarks()) report.notes.push_back(reason(remark, ""));
    std::ranges::move(gaps_in(job, recording.name), std::back_inserter(gaps));
    report.coverage.processes = std::max(report.coverage.processes, job.world_size());
  }
  if (!report.findings.empty()) report.verdict = Verdict::unhealthy;
  if (report.coverage.steps == 0) {
    gaps.push_back(reason(fmt::format("{} has no step to check.", recording.name),
                          "record it again, or choose steps that it has; `traindiff show` lists them."));
  } else if (!report.coverage.judged_steps && report.coverage.processes > 1) {
    gaps.push_back(reason("No step has detail, so the ranks' parameters could not be held against each other.",
                          "include a step with detail, or record some with --steps."));
  }
  for (const Finding& gap : gaps) doubt(report, gap);
  for (auto* list : {&report.findings, &report.notes}) {
    for (Finding& finding : *list) finding.run = Side::a;
  }
  return report;
}

}  // namespace traindiff
