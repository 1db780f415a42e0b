#include "experiments/investigate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "diagnose/investigate_fix.h"
#include "diagnose/measure/tolerances.h"
#include "experiments/compiler_stages.h"
#include "experiments/examination.h"
#include "finding/words.h"
#include "strings/shell_word.h"
#include "trace/reader.h"

namespace traindiff::experiments {
namespace {

// Keeping the weights of more steps than these takes too much room.
constexpr int64_t kMostDetailedSteps = 20;
// Without --steps, the runs are followed this far. An endless script must end somewhere.
constexpr double kFollowedSteps = 1000;
constexpr double kFollowedSeconds = 60;
// A fault may begin a step before it shows, and an optimizer's state is judged by the step before.
constexpr int64_t kStepsAround = 2;

// As it can follow `traindiff record --`: only a command that is nothing but its words means the same there.
std::string as_record_argument(const std::string& command, const std::string& shell) {
  const std::vector<std::string> words = shell_words(command);
  return shell_line(line_for_sh(words) == command ? words : std::vector<std::string>{shell, "-c", command});
}

std::optional<int64_t> first_suspect_step(const Report& report) {
  if (!report.findings.empty()) return report.findings.front().step;
  return report.verdict == Verdict::inconclusive && !report.notes.empty() ? report.notes.front().step : std::nullopt;
}

std::string uncompiled_text(const Evidence& plain, const Report& report, const CompilerBlame& blame) {
  if (!plain.causes.empty())
    return blame.findings.empty() ? "These causes were found with compilation off, so they are not the compiler's."
                                  : "The causes that don't name the compiler were found with compilation off.";
  if (report.verdict != Verdict::identical && report.verdict != Verdict::rounding) return "";
  return blame.findings.empty() && blame.is_settled
             ? "With compilation off the runs agree, but no stage of the compiler was seen to bring a difference."
             : "With compilation off the runs agree.";
}

class Investigation {
 public:
  Investigation(Runner& runner, const std::string& a, const std::string& b)
      : runner_(runner),
        commands_{
            a,
            b,
            {.command_a = as_record_argument(a, runner.shell()), .command_b = as_record_argument(b, runner.shell())}} {}

  Report run(std::optional<int64_t> steps) {
    const int64_t detailed = std::min(steps.value_or(kExperimentSteps), kMostDetailedSteps);
    Examined last = examine_fully({0, detailed});
    if (last.seconds_per_step > 0 && !has_cause()) {
      const int64_t end =
          steps.value_or(std::llround(std::min(kFollowedSteps, kFollowedSeconds / last.seconds_per_step)));
      try {
        if (end > detailed) follow(detailed, end, last);
      } catch (const InputError& error) {
        if (steps) throw;
        evidence_.notes.push_back(
            reason(fmt::format("Only the first {} steps were compared: {}", detailed, error.what()), ""));
      }
    }
    return final_report(std::move(last));
  }

 private:
  bool has_cause() const { return !evidence_.causes.empty() || !of_compiler_.empty(); }

  Examined examine_fully(const Window& window) {
    const std::vector<Finding> earlier_notes = evidence_.notes;
    Examined compiled = examine_precisions(window, evidence_);
    if (evidence_.compilers.empty() || (!has_cause() && compiled.report.verdict != Verdict::inconclusive))
      return compiled;

    // What stays with compilation off is the scripts' own, and shows there with its module, operator and line.
    Evidence plain{.notes = earlier_notes};
    Examined uncompiled;
    try {
      uncompiled = examine_precisions({.first = window.first, .end = window.end, .uncompiled = true}, plain);
    } catch (const InputError& error) {
      evidence_.notes.push_back(reason(
          fmt::format("Running with compilation off failed, so the compiler is not ruled out: {}", error.what()), ""));
      return compiled;
    }
    // What the compiler does to both runs alike is a finding only if they were seen to part, and nothing else did that.
    const CompilerBlame blame = examine_compiler(window, !plain.causes.empty() || evidence_.causes.empty());
    of_compiler_ = blame.findings;
    const bool is_explained = !plain.causes.empty() || !of_compiler_.empty();
    if (is_explained) {
      evidence_.causes = plain.causes;
      evidence_.notes = plain.notes;
    }
    if (const std::string words = uncompiled_text(plain, uncompiled.report, blame); !words.empty())
      evidence_.notes.push_back(reason(words, ""));
    evidence_.notes.insert(evidence_.notes.end(), blame.notes.begin(), blame.notes.end());
    return is_explained ? uncompiled : compiled;
  }

  CompilerBlame examine_compiler(const Window& window, bool has_other_cause) {
    std::vector<CompiledRun> runs;
    runs.reserve(evidence_.compilers.size());
    for (const auto& [side, has] : evidence_.compilers) {
      // Late in a run, rounding has moved the weights apart.
      runs.push_back({{.side = side,
                       .command = side == Side::a ? commands_.a : commands_.b,
                       .steps = window.end,
                       .first_step = window.first,
                       .feed = {.weights = window.first > 0, .reload_weights = window.first > 0}},
                      has});
    }
    CompilerBlame blame = blame_compiler(runner_, runs, {.has_other_cause = has_other_cause});
    if (!can_raise_ || std::ranges::count(blame.findings, Cause::compile_stage, &Finding::cause) > 0) return blame;
    for (CompiledRun& run : runs) run.request.float32 = true;
    CompilerBlame raised = blame_compiler(runner_, runs, {.has_other_cause = has_other_cause});
    for (Finding& finding : raised.findings) finding.summary += " These runs were raised to float32.";
    return raised.findings.size() > blame.findings.size() ? raised : blame;
  }

  // A fault in a dtype shows only as the scripts run, and a small one only in float32.
  Examined examine_precisions(Window window, Evidence& evidence) {
    Examined own = examine(runner_, commands_, window, evidence);
    if (!own.report.coverage.low_precision || own.report.verdict == Verdict::identical) return own;
    window.float32 = true;
    try {
      Examined raised = examine(runner_, commands_, window, evidence);
      if (raised.report.coverage.low_precision) return own;
      if (raised.report.verdict == Verdict::identical) raised.report.verdict = Verdict::rounding;
      raised.report.notes.push_back(
          reason("Both runs were also compared with their 16-bit types and autocast raised to float32.", ""));
      raised.seconds_per_step = own.seconds_per_step;
      can_raise_ = true;
      return raised;
    } catch (const InputError& error) {
      evidence.notes.push_back(
          reason(fmt::format("Running in float32 failed, so a small fault may be hidden: {}", error.what()), ""));
      runner_.tell("warning", evidence.notes.back().summary);
      return own;
    }
  }

  // The steps from `clean` on are recorded as by default, and only those that look suspect again in detail.
  void follow(int64_t clean, int64_t end, Examined& last) {
    const auto record = [&](Side side) {
      const RunRequest request{.side = side,
                               .command = side == Side::a ? commands_.a : commands_.b,
                               .steps = end,
                               .first_step = std::nullopt};
      return runner_.run(request, describe(request)).recording;
    };
    const Recording a = record(Side::a);
    Report whole = runner_.compare(a, record(Side::b), commands_.options);
    runner_.tell("against the run before", describe(whole));
    end = whole.coverage.steps;
    std::optional<int64_t> step = first_suspect_step(whole);
    if (whole.verdict == Verdict::identical || end <= clean) return take_coverage(whole, last.report);
    // Losses part some steps after the fault that makes them.
    if (!whole.findings.empty() && whole.findings.front().cause == Cause::loss_curve)
      step = find_start(clean, *step + 1).value_or(*step);
    if (!step && whole.coverage.resolution.value_or(1) > kSharpResolution) step = find_start(clean, end);
    if (step) {
      last = examine_fully({std::max<int64_t>(*step - kStepsAround, 1), std::min(*step + kStepsAround, end)});
      if (!has_cause()) add_new_causes(evidence_.causes, whole.findings, {});
    }
    if (last.report.verdict == Verdict::identical) last.report.verdict = Verdict::rounding;
    take_coverage(whole, last.report);
  }

  // Of a fault that lasts to the end, and is too small to show among the drift.
  std::optional<int64_t> find_start(int64_t clean, int64_t end) {
    const auto is_faulty = [&](int64_t step) { return shows_fault(runner_, commands_, {step, step + 1, can_raise_}); };
    int64_t faulty = end - 1;
    if (faulty < clean || !is_faulty(faulty)) return std::nullopt;
    while (faulty - clean > kStepsAround) {
      const int64_t middle = clean + ((faulty - clean) / 2);
      if (is_faulty(middle)) {
        faulty = middle;
      } else {
        clean = middle + 1;
      }
    }
    return faulty;
  }

  static void take_coverage(const Report& whole, Report& report) {
    const std::optional<double> sharpest = report.coverage.first_resolution;
    report.coverage = whole.coverage;
    report.coverage.first_resolution = std::min(sharpest, whole.coverage.first_resolution);
  }

  Report final_report(Examined last) const {
    Report& report = last.report;
    report.findings = without_effects(evidence_.causes);
    report.findings.insert(report.findings.end(), of_compiler_.begin(), of_compiler_.end());
    if (!report.findings.empty()) report.verdict = Verdict::diverged;
    if (report.findings.empty() && report.verdict == Verdict::diverged) report.verdict = Verdict::inconclusive;
    std::erase_if(report.notes, [&](const Finding& note) {
      return std::ranges::count(report.findings, note.cause, &Finding::cause) > 0;
    });
    const bool reasons_first = report.verdict == Verdict::inconclusive;
    report.notes.insert(reasons_first ? report.notes.end() : report.notes.begin(), evidence_.notes.begin(),
                        evidence_.notes.end());
    if (last.feed != Feed())
      report.notes.push_back(reason(fmt::format("In the last comparison, b ran with {}.", describe(last.feed)), ""));
    return std::move(report);
  }

  Runner& runner_;
  Commands commands_;
  Evidence evidence_;
  std::vector<Finding> of_compiler_;
  bool can_raise_ = false;  // to float32
};

}  // namespace

Report investigate(Runner& runner, const std::string& command_a, const std::string& command_b,
                   std::optional<int64_t> steps) {
  return Investigation(runner, command_a, command_b).run(steps);
}

}  // namespace traindiff::experiments
