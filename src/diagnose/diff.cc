#include "diagnose/diff.h"

#include <fmt/format.h>

#include <algorithm>

#include "align/run.h"
#include "diagnose/comparison.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

void doubt(Report& report, const Finding& why) {
  if (report.verdict != Verdict::diverged) report.verdict = Verdict::inconclusive;
  report.notes.insert(report.notes.begin(), why);
}

// How a recording ended can take away an all-clear, but never a finding.
void weigh_ending(Report& report, const Run& run, const Run& other, const Recording& recording, bool is_b) {
  const std::optional<Closing>& closing = run.reader().closing();
  Finding note = reason("", "");
  note.run = side(is_b);
  if (run.whole()) {
    if (!closing || closing->reason != Closing::Reason::exception) return;
    note.cause = "process.failed";
    note.summary =
        fmt::format("{} ended with {} after {}.", recording.name, closing->detail, plural(run.steps_in_file(), "step"));
    if (run.steps() >= other.steps()) {
      report.notes.push_back(note);
    } else {
      note.fix = "fix that, or choose the steps before it with RUN@START:END.";
      doubt(report, note);
    }
    return;
  }
  if (const auto& damage = run.reader().damage()) {
    note.summary = fmt::format("{} is damaged: {}.", recording.name, *damage);
  } else if (closing) {
    note.summary = fmt::format("The recorder of {} failed: {}.", recording.name, closing->detail);
  } else {
    note.summary = fmt::format("{} has no closing frame: it was killed, or is still running.", recording.name);
  }
  note.fix = run.steps_in_file() > 1
                 ? fmt::format("record it again, or add @0:{} to its name to judge only the steps that it finished.",
                               run.steps_in_file() - 1)
                 : "record it again.";
  doubt(report, note);
}

Report diff_processes(const Recording& a, const Recording& b, size_t process, const DiffOptions& options,
                      const NameMap& map) {
  Run run_a(a.files[process], a.steps);
  Run run_b(b.files[process], b.steps);
  Comparison comparison(options, map);
  std::optional<Run> twin;
  if (options.noise) twin.emplace(options.noise->files[process], options.noise->steps);
  for (auto x = run_a.next(), y = run_b.next(); x && y; x = run_a.next(), y = run_b.next()) {
    comparison.add(std::move(*x), std::move(*y), twin ? twin->next() : std::nullopt);
  }
  run_a.drain();
  run_b.drain();
  Report report = comparison.finish();
  for (const bool is_b : {false, true}) {
    const Run& run = is_b ? run_b : run_a;
    const Recording& recording = is_b ? b : a;
    if (run.steps() == 0 && (!is_b || run_a.steps() > 0)) {
      report.notes = {reason(
          fmt::format("{} selects no step: the recording has {}.", recording.name, plural(run.steps_in_file(), "step")),
          "choose steps that it has; `traindiff show` lists them.")};
    }
  }
  if (run_a.steps() != run_b.steps() && report.coverage.steps > 0) {
    report.notes.push_back(reason(fmt::format("a has {} and b has {}; those that both have were compared.",
                                              plural(run_a.steps(), "step"), run_b.steps()),
                                  ""));
  }
  weigh_ending(report, run_b, run_a, b, true);
  weigh_ending(report, run_a, run_b, a, false);
  for (Finding& finding : report.findings) finding.ranks = {run_b.header().rank};
  return report;
}

// Processes are compared one with one, and the worst verdict stands for all.
void merge(Report& all, const Report& one) {
  const auto severity = [](Verdict verdict) {
    return verdict == Verdict::diverged       ? 3
           : verdict == Verdict::inconclusive ? 2
           : verdict == Verdict::rounding     ? 1
                                              : 0;
  };
  const auto add = [](std::vector<Finding>& known, const std::vector<Finding>& more) {
    for (const Finding& finding : more) {
      const auto same = std::ranges::find_if(known, [&](const Finding& other) {
        return other.cause == finding.cause && other.where == finding.where && other.step == finding.step;
      });
      if (same == known.end()) {
        known.push_back(finding);
      } else if (!finding.ranks.empty() && same->ranks.back() != finding.ranks.front()) {
        same->ranks.push_back(finding.ranks.front());
      }
    }
  };
  if (severity(one.verdict) > severity(all.verdict)) {
    all.verdict = one.verdict;
    all.notes.insert(all.notes.begin(), one.notes.begin(), one.notes.end());
  }
  add(all.findings, one.findings);
  std::ranges::stable_sort(all.findings, {},
                           [](const Finding& finding) { return std::pair(finding.step, finding.phase); });
  all.coverage.compared += one.coverage.compared;
  all.coverage.only_a += one.coverage.only_a;
  all.coverage.only_b += one.coverage.only_b;
  all.coverage.resolution = std::max(all.coverage.resolution, one.coverage.resolution);
  all.coverage.judged_steps = std::min(all.coverage.judged_steps, one.coverage.judged_steps);
}

// A floor that was measured on a faulty run would hide every fault as large.
void check_twin(const Recording& a, const Recording& twin) {
  const Report report = diff(a, twin, {});
  const auto is_fault = [](const Finding& finding) {
    return finding.phase <= Phase::data || finding.cause == "rng.stream";
  };
  if (report.coverage.compared > 0 && std::ranges::none_of(report.findings, is_fault)) return;
  throw InputError(fmt::format(
      "--noise: {} is no twin of {}: {}. Record A's command again with --jitter, and give that", twin.name, a.name,
      report.findings.empty() ? "they have nothing to compare" : "they differ in " + report.findings.front().cause));
}

}  // namespace

Report diff(const Recording& a, const Recording& b, const DiffOptions& options) {
  const NameMap map = options.map ? NameMap::read(*options.map) : NameMap();
  for (const Recording* recording : {&a, &b}) {
    if (recording->files.empty()) {
      return {.notes = {reason(fmt::format("Nothing was recorded in {}.", recording->name),
                               "record it again, and read the warning that `traindiff record` prints.")}};
    }
  }
  if (a.files.size() != b.files.size()) {
    return {.notes = {reason(
                fmt::format("{} has {} training processes and {} has {}, and processes are compared one with one.",
                            a.name, a.files.size(), b.name, b.files.size()),
                "record both runs with the same number of processes.")}};
  }
  if (options.noise) check_twin(a, *options.noise);
  Report report = diff_processes(a, b, 0, options, map);
  report.coverage.processes = static_cast<int64_t>(a.files.size());
  for (size_t process = 1; process < a.files.size(); ++process)
    merge(report, diff_processes(a, b, process, options, map));
  return report;
}

}  // namespace traindiff
