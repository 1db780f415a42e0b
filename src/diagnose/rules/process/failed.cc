#include "diagnose/endings.h"
#include "diagnose/measure/one_run/known_failures.h"
#include "diagnose/measure/one_run/process_endings.h"
#include "diagnose/rules/ending_finding.h"
#include "diagnose/rules/prelude.h"
#include "strings/shell_word.h"

namespace traindiff::rules::process_failed {
namespace {

constexpr std::string_view kExplanation = R"(
A process ended with an exception, a signal or a status other than 0.

`check` names the first rank that failed, and explains some errors at start-up. In `diff` it is a finding, and the
steps before it are compared. If both runs fail alike, or the run is a log, the verdict is `inconclusive`.

From a log it quotes the error that ended the run, with its line, and also explains NCCL's messages.
)";

Finding failure_of_run(const RunEnding& ending, const Recording& recording, bool is_b) {
  Finding finding{.cause = Cause::process_failed,
                  .step = ending.step,
                  .phase = ending.phase,
                  .run = side(is_b),
                  .ranks = ending.ranks};
  finding.summary = fmt::format("{} failed: it ended with {} after {}.", letter(is_b), ending.failure.value_or(""),
                                plural(ending.step, "update"));
  finding.evidence = {{"ending", ending.failure.value_or("")}};
  finding.fix = fmt::format("run `{}` for the error and its place.",
                            shell_line({"traindiff", "check", path_argument(recording.name)}));
  if (ending.step > 0) {
    finding.fix += fmt::format(" To compare only the steps before it, end its range there, with @{}:{}.",
                               recording.steps.start, recording.steps.start + ending.step - ending.first_step);
  }
  return finding;
}

void diff_end(const RunMeasurements& runs, Candidates& out) {
  const auto& [a, b] = runs.endings;
  // Two runs that fail alike have not parted, and have not done their work either.
  const bool fail_alike = a.failure == b.failure && a.step == b.step;
  for (const bool is_b : {true, false}) {
    const RunEnding& ending = is_b ? b : a;
    if (!ending.failure) continue;
    out.add(fail_alike ? Standing::doubt : Standing::fault, failure_of_run(ending, *ending.recording, is_b),
            {.group = letter(is_b), .symptom = &ending, .ends_step_before = std::max(ending.phase, Phase::loss)});
  }
}

void explain_known_error(const Attributes& facts, Finding& finding) {
  const KnownFailure* known = failure_named(text(facts, "@known").value_or(""));
  if (known == nullptr) return;
  finding.cause = known->cause;
  finding.summary += fmt::format(" {}", known->why);
  finding.evidence.emplace("kind", std::string(known->id));
  for (const char* package : {"torch", "torchao"}) {
    if (const auto version = text(facts, fmt::format("@{}", package))) finding.evidence.emplace(package, *version);
  }
  finding.fix = std::string(known->fix);
}

void check_exit(const ProcessEndings& endings, Candidates& out) {
  for (const Failure& failure : endings.failures) {
    if (failure.lacked_memory) continue;
    Finding finding = failure_finding(endings, failure);
    if (failure.process != nullptr) explain_known_error(failure.process->failure->attributes, finding);
    offer_failure(endings, failure, std::move(finding), out);
  }
  if (std::ranges::count(endings.failures, nullptr, &Failure::world) > 0) return;
  // A file that was copied without its journal still has the exception's type.
  for (size_t job = 0; job < endings.jobs.size(); ++job) {
    std::optional<Finding> finding = failure_in(endings.jobs[job], endings.recording.name);
    if (!finding) continue;
    finding->fix = "read that process's own error message.";
    Relations relations = unless_ending_is_explained();
    relations.group = fmt::format("job {}", job);
    out.fault(std::move(*finding), std::move(relations));
  }
}

}  // namespace

Rule rule() {
  return {.cause = Cause::process_failed, .explanation = kExplanation, .diff_end = diff_end, .check_exit = check_exit};
}

}  // namespace traindiff::rules::process_failed
