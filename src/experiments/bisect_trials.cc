#include "experiments/bisect_trials.h"

#include <fmt/core.h>

#include "finding/words.h"
#include "report/verdict.h"
#include "trace/reader.h"

namespace traindiff::experiments {

RunRequest Trials::request(Side side, const std::string& command, const std::vector<Override>& overrides) const {
  return {.side = side, .command = command, .steps = options_.steps, .pins = options_.pins, .overrides = overrides};
}

RunResult Trials::run(Side side, const std::string& command, const std::string& description,
                      const std::vector<Override>& overrides) {
  return runner_.run(request(side, command, overrides), description);
}

Report Trials::compare(const RunResult& a, const RunResult& b) {
  Report report = runner_.compare(a.recording, b.recording, {});
  runner_.tell("against the reference", verdict_name(report.verdict));
  return report;
}

std::optional<Report> Trials::check_repetition(const RunResult& first, const RunResult& second) {
  Report report = compare(first, second);
  repeats_exactly_ = report.verdict == Verdict::identical;
  if (repeats_exactly_ || (report.verdict == Verdict::rounding && !options_.exact)) return std::nullopt;
  if (report.verdict == Verdict::inconclusive) return report;
  const Finding seen = first_difference(first, second);
  Finding why = reason(fmt::format("The reference does not repeat, so no experiment would prove anything. Two runs of "
                                   "it differ in {} at step {}. {}",
                                   id_of(seen.cause), seen.step.value_or(0), seen.summary),
                       !options_.pins.empty()
                           ? "look for what depends on time, on files or on a seed that the script takes from them."
                           : "add --pin, which seeds every generator and turns on deterministic modes.");
  return Report{.verdict = Verdict::inconclusive, .notes = {why}, .coverage = report.coverage};
}

bool Trials::has_difference_to_bisect(Report& first) {
  counts_rounding_ = first.verdict == Verdict::rounding && repeats_exactly_;
  if (first.verdict == Verdict::rounding && !repeats_exactly_) {
    first.notes.push_back(reason("Two runs of the reference differ by rounding too, so there is nothing to bisect.",
                                 "add --pin, to look for the cause of other bits."));
  }
  return counts_rounding_ || first.verdict == Verdict::diverged;
}

bool Trials::shows_difference(const Report& report) const {
  if (report.verdict == Verdict::inconclusive)
    throw InputError(fmt::format("run {} can't be compared with the reference. {}", runner_.run_count(),
                                 report.notes.front().summary));
  return report.verdict == Verdict::diverged || (counts_rounding_ && report.verdict == Verdict::rounding);
}

Finding Trials::first_difference(const RunResult& a, const RunResult& b) {
  return runner_.compare(a.recording, b.recording, {.exact = true}).findings.at(0);
}

Report Trials::conclude(Report report, std::vector<Finding> results) const {
  std::erase_if(report.findings, blames_environment);
  std::erase_if(report.notes, blames_environment);
  const bool is_harmless = counts_rounding_ && !options_.exact;
  std::vector<Finding>& list = is_harmless ? report.notes : report.findings;
  list.insert(list.begin(), results.begin(), results.end());
  report.verdict = is_harmless ? Verdict::rounding : Verdict::diverged;
  if (is_harmless) report.findings.clear();
  return report;
}

bool blames_environment(const Finding& finding) { return family_of(finding.cause) == "env"; }

Finding placed_at(const Finding& seen, Finding finding) {
  finding.step = seen.step;
  finding.phase = seen.phase;
  finding.where = seen.where;
  finding.ranks = seen.ranks;
  return finding;
}

}  // namespace traindiff::experiments
