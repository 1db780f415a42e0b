#include "cli/investigate_method.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cli/console.h"
#include "cli/investigate_causes.h"
#include "diagnose/diff.h"
#include "diagnose/endings.h"
#include "report/verdict.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

// A jittered twin tracks harmless error within about 3 times, so it can't overturn a finding much further out.
constexpr double kNearTolerance = 10;
// Each suspect takes two more runs.
constexpr int kMostSuspects = 3;

// One run, compared with the reference.
struct Round {
  Pins pins;
  Recording recording;
  Report report;
};

void tell_result(const Report& report) {
  std::string line(verdict_name(report.verdict));
  for (const Finding& finding : report.findings) {
    line += (&finding == report.findings.data() ? ": " : ", ") + finding.cause;
  }
  tell("against run 1", line);
}

bool is_near_tolerance(const Finding& finding) {
  const auto error = number(finding.evidence, "error");
  const auto tolerance = number(finding.evidence, "tolerance");
  return !is_set_up(finding) && error && tolerance && *error < kNearTolerance * *tolerance;
}

// Whether weights that stay equal could show more: those that have parted blur all later steps.
bool may_hide_more(const Report& report) {
  const auto& judged = report.coverage.judged_steps;
  return report.verdict != Verdict::identical &&
         (!judged || judged->second + 1 < report.coverage.steps || !std::ranges::all_of(report.findings, is_set_up));
}

bool lacks_culprit(const Finding& finding) {
  return (finding.cause == "model.forward" || finding.cause == "precision.dtype") && finding.phase == Phase::forward &&
         finding.where && finding.step && !finding.evidence.contains("attribute");
}

bool has_targets(const Recording& recording) {
  // In a pipeline, only the last stage has any.
  return std::ranges::any_of(recording.files, [](const std::filesystem::path& file) {
    const std::optional<Step> step = Reader(file).next();
    return step && std::ranges::count(step->events, Kind::target, &Event::kind) > 0;
  });
}

class Investigation {
 public:
  explicit Investigation(Runs& runs)
      : runs_(runs),
        reference_(runs.record_reference()),
        options_{.command_a = runs.command_of(Side::a), .command_b = runs.command_of(Side::b)} {}

  Report run() {
    check_repetition();
    const size_t own_causes = causes_.size();
    std::optional<Round> first = own_pins_ == Pins() ? std::nullopt : attempt(Side::b, own_pins_);
    Round round = pin_set_up(Side::b, first ? std::move(*first) : compare(Side::b, {}));
    conclude(round);
    Report report = round.report;
    Pins reloading = round.pins;
    reloading.weights = reloading.reload = true;
    if (auto sharper = may_hide_more(report) ? attempt(Side::b, reloading) : std::nullopt) {
      conclude(*sharper);
      // Runs that were made equal at every step are not identical.
      if (sharper->report.verdict == Verdict::identical) sharper->report.verdict = Verdict::rounding;
      if (sharper->report.verdict != Verdict::inconclusive) report = sharper->report;
      round = std::move(*sharper);
    }
    int suspects = 0;
    for (size_t i = own_causes; i < causes_.size(); ++i) {
      if (lacks_culprit(causes_[i].finding) && suspects++ < kMostSuspects) find_operator(causes_[i]);
    }
    return final_report(std::move(report), round.pins);
  }

 private:
  Round compare(Side side, const Pins& pins) {
    Round round{.pins = pins, .recording = runs_.record({.side = side, .pins = pins})};
    round.report = diff(reference_, round.recording, options_);
    tell_result(round.report);
    return round;
  }

  // A run with changes of ours may fail, and what has been found by then still stands.
  void note_failure(const std::string& what, const InputError& error) {
    notes_.push_back(reason(fmt::format("{} failed, so more causes may be hidden: {}", what, error.what()), ""));
    tell("warning", notes_.back().summary);
  }

  std::optional<Round> attempt(Side side, const Pins& pins) {
    try {
      return compare(side, pins);
    } catch (const InputError& error) {
      note_failure(fmt::format("Running {} with {}", side_name(side), describe(pins)), error);
      return std::nullopt;
    }
  }

  void add(Side side, std::vector<Finding> findings, const Pins& pins) {
    if (side == Side::a) std::ranges::transform(findings, findings.begin(), as_unrepeatable);
    add_causes(causes_, findings, pins);
  }

  // Gives the round in which nothing more can be pinned. Of each earlier one, only the first set-up cause counts: any
  // finding behind it is its effect, or is blurred by it and shows again.
  Round pin_set_up(Side side, Round round) {
    while (true) {
      const std::vector<Finding>& findings = round.report.findings;
      const auto first = std::ranges::find_if(
          findings, [&](const Finding& finding) { return pins_against(finding, round.pins) != round.pins; });
      if (first == findings.end()) return round;
      std::optional<Round> next = attempt(side, pins_against(*first, round.pins));
      if (!next) return round;
      add(side, {*first}, round.pins);
      round = std::move(*next);
    }
  }

  void check_repetition() {
    Round round = compare(Side::a, {});
    repeats_ = round.report.verdict == Verdict::identical || round.report.verdict == Verdict::inconclusive;
    if (repeats_) return;
    tell("warning", "a does not repeat: two runs of it differ");
    if (round.report.verdict == Verdict::rounding) {
      notes_.push_back(reason("a does not repeat: two runs of it differ by rounding.",
                              "for the same bits, use deterministic algorithms and a fixed thread count."));
    }
    round = pin_set_up(Side::a, std::move(round));
    set_aside_own_targets(round);
    add(Side::a, round.report.findings, round.pins);
    own_pins_ = round.pins;
  }

  void conclude(Round& round) {
    if (!repeats_ || std::ranges::any_of(round.report.findings, is_near_tolerance)) weigh_noise(round);
    set_aside_own_targets(round);
    add(Side::b, round.report.findings, round.pins);
  }

  void weigh_noise(Round& round) {
    if (round.report.verdict == Verdict::identical) return;
    try {
      DiffOptions options = options_;
      options.noise = runs_.record({.pins = round.pins, .jitter = true});
      round.report = diff(reference_, round.recording, options);
      tell("allowing for that noise", verdict_name(round.report.verdict));
    } catch (const InputError& error) {
      note_failure("Measuring the noise", error);
    }
  }

  // With a's inputs and its own targets, a run has another loss through no fault of its own.
  void set_aside_own_targets(Round& round) {
    const auto in_loss = [](const Finding& finding) { return finding.phase == Phase::loss; };
    if (!round.pins.batches || has_targets(reference_) || std::erase_if(round.report.findings, in_loss) == 0) return;
    if (std::exchange(targets_noted_, true)) return;
    notes_.push_back(
        reason("With a's batches the loss still differs, but it is hand-written, so its targets could not be fed. The "
               "loss and the gradients were not judged.",
               "give both runs the same data, and investigate again."));
  }

  void find_operator(PinnedFinding& cause) {
    Finding& finding = cause.finding;
    Trial trial{.pins = cause.pins, .operators_of = finding.where, .steps = *finding.step + 1};
    try {
      const Recording a = runs_.record(trial);
      trial.side = Side::b;
      const Report report = diff(a, runs_.record(trial), {});
      const auto finer = std::ranges::find(report.findings, finding.where, &Finding::where);
      if (finer != report.findings.end() && finer->phase == Phase::forward) finding = *finer;
    } catch (const InputError& error) {
      note_failure("Recording operators", error);
    }
  }

  Report final_report(Report report, const Pins& pins) const {
    report.findings = without_effects(causes_);
    if (!report.findings.empty()) report.verdict = Verdict::diverged;
    if (report.findings.empty() && report.verdict == Verdict::diverged) report.verdict = Verdict::inconclusive;
    std::erase_if(report.notes, [&](const Finding& note) {
      return std::ranges::count(report.findings, note.cause, &Finding::cause) > 0;
    });
    const bool reasons_first = report.verdict == Verdict::inconclusive;
    report.notes.insert(reasons_first ? report.notes.end() : report.notes.begin(), notes_.begin(), notes_.end());
    if (pins != Pins())
      report.notes.push_back(reason(fmt::format("In the last comparison, b ran with {}.", describe(pins)), ""));
    return report;
  }

  Runs& runs_;
  Recording reference_;
  DiffOptions options_;
  bool repeats_ = true;  // bit for bit
  Pins own_pins_;        // that A needs to agree with itself
  bool targets_noted_ = false;
  std::vector<PinnedFinding> causes_;
  std::vector<Finding> notes_;
};

}  // namespace

Report investigate(Runs& runs) { return Investigation(runs).run(); }

}  // namespace traindiff
