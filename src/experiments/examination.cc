#include "experiments/examination.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "experiments/compiler_findings.h"
#include "experiments/investigate_findings.h"
#include "finding/words.h"
#include "report/text.h"
#include "report/verdict.h"
#include "strings/shell_word.h"
#include "trace/reader.h"

namespace traindiff::experiments {
namespace {

// Each takes two more runs.
constexpr int kMostOperatorSearches = 3;

// One run, compared with the reference.
struct Round {
  Feed feed;
  Recording recording;
  Report report;
};

// Whether weights that stay equal could show more: those that have parted blur all later steps.
bool may_hide_more(const Report& report) {
  const auto& judged = report.coverage.sharp_steps;
  return report.verdict != Verdict::identical &&
         (!judged || judged->second + 1 < report.coverage.steps || !std::ranges::all_of(report.findings, is_setup));
}

bool is_in_model(const Finding& finding) {
  return (finding.cause == Cause::model_forward || finding.cause == Cause::model_backward) && finding.step;
}

bool lacks_operator(const Finding& finding) {
  return (finding.cause == Cause::model_forward || finding.cause == Cause::precision_dtype) &&
         finding.phase == Phase::forward && finding.where && finding.step && !finding.evidence.contains("attribute");
}

bool has_targets(const Recording& recording) {
  // In a pipeline, only the last stage has any.
  return std::ranges::any_of(recording.files, [](const std::filesystem::path& file) {
    const std::optional<Step> step = Reader(file).next();
    return step && std::ranges::count(step->events, Kind::target, &Event::kind) > 0;
  });
}

class Examination {
 public:
  Examination(Runner& runner, const Commands& commands, const Window& window, Evidence& evidence)
      : runner_(runner),
        commands_(commands),
        window_(window),
        options_(commands.options),
        causes_(evidence.causes),
        notes_(evidence.notes),
        compilers_(evidence.compilers) {
    options_.is_rerun = true;
  }

  Examined run(bool checks_repetition) {
    const RunResult first = run({.keep_values = true});
    reference_ = first.recording;
    if (checks_repetition) check_repetition();
    // Late in the runs, rounding has moved the weights apart.
    if (window_.first > 0) own_feed_.weights = own_feed_.reload_weights = true;
    const size_t own_causes = causes_.size();
    std::optional<Round> fed = own_feed_ == Feed() ? std::nullopt : attempt(Side::b, own_feed_);
    Round round = feed_setup(Side::b, fed ? std::move(*fed) : compare(Side::b, {}));
    collect_causes(round);
    Report report = round.report;

    Feed reloading = round.feed;
    reloading.weights = reloading.reload_weights = true;
    if (auto sharper = may_hide_more(report) && reloading != round.feed ? attempt(Side::b, reloading) : std::nullopt) {
      collect_causes(*sharper);
      if (sharper->report.verdict != Verdict::inconclusive || report.verdict == Verdict::inconclusive)
        report = sharper->report;
      round = std::move(*sharper);
    }
    // Runs that were made equal at every step are not identical.
    if (report.verdict == Verdict::identical && round.feed.reload_weights) report.verdict = Verdict::rounding;
    // In 16 bits the comparison in float32 is still to come, and for compiled code the uncompiled one.
    if (!report.coverage.low_precision && compilers_.empty()) look_closer(own_causes, reloading);
    return {std::move(report), round.feed, first.seconds_per_step};
  }

  bool shows_fault() {
    reference_ = run({.keep_values = true}).recording;
    return !compare(Side::b, {.weights = true, .reload_weights = true}).report.findings.empty();
  }

 private:
  RunResult run(RunRequest request) {
    request.command = request.side == Side::a ? commands_.a : commands_.b;
    if (request.feed_from == nullptr) request.feed_from = &reference_;
    if (request.steps == 0) request.steps = window_.end;
    request.first_step = std::max(*request.first_step, window_.first);
    request.float32 = window_.float32;
    if (window_.uncompiled) request.compiler = {{SwitchKind::off}};
    RunResult result = runner_.run(request, describe(request));
    if (!result.compiler.empty()) compilers_.emplace(request.side, result.compiler);
    return result;
  }

  Recording record(RunRequest request) { return run(std::move(request)).recording; }

  // With the steps counted from the runs' start.
  Report diff(const Recording& a, const Recording& b, const DiffOptions& options) {
    Report report = runner_.compare(a, b, options);
    for (auto* list : {&report.findings, &report.notes}) {
      for (Finding& finding : *list) {
        if (finding.step) *finding.step += a.steps.start;
      }
    }
    return report;
  }

  void look_closer(size_t own_causes, const Feed& feed) {
    const auto found = std::ranges::find_if(causes_, [&](const FedFinding& cause) {
      return is_in_model(cause.finding) && cause.finding.step >= window_.first;
    });
    if (found != causes_.end() && repeats_) find_every_module(*found->finding.step, feed);
    int searches = 0;
    for (size_t i = window_.float32 ? 0 : own_causes; i < causes_.size(); ++i) {
      if (lacks_operator(causes_[i].finding) && causes_[i].finding.step >= window_.first &&
          searches++ < kMostOperatorSearches)
        find_operator(causes_[i]);
    }
  }

  // One fault hides those in the modules after it, unless each module of b is given what a's got.
  void find_every_module(int64_t step, const Feed& feed) {
    try {
      RunRequest request{.steps = step + 1, .first_step = step, .keep_values = true, .same_inputs = true};
      const Recording a = record(request);
      request = {
          .side = Side::b, .steps = step + 1, .first_step = step, .feed = feed, .feed_from = &a, .same_inputs = true};
      DiffOptions options = options_;
      options.same_inputs = true;
      Report report = diff(a, record(request), options);
      std::erase_if(report.findings,
                    [](const Finding& each) { return !is_in_model(each) && each.phase != Phase::loss; });
      runner_.tell("against the run before", describe(report));
      add(Side::b, report.findings, feed);
    } catch (const InputError& error) {
      note_failure("Giving each module the same input", error);
    }
  }

  Round compare(Side side, const Feed& feed) {
    Round round{.feed = feed, .recording = record({.side = side, .feed = feed})};
    round.report = diff(reference_, round.recording, options_);
    runner_.tell("against the reference", describe(round.report));
    return round;
  }

  // A run with changes of ours may fail, and what has been found by then still stands.
  void note_failure(const std::string& what, const InputError& error) {
    notes_.push_back(reason(fmt::format("{} failed, so more causes may be hidden: {}", what, error.what()), ""));
    runner_.tell("warning", notes_.back().summary);
  }

  std::optional<Round> attempt(Side side, const Feed& feed) {
    try {
      return compare(side, feed);
    } catch (const InputError& error) {
      note_failure(fmt::format("Running {} with {}", side_name(side), describe(feed)), error);
      return std::nullopt;
    }
  }

  void add(Side side, std::vector<Finding> findings, const Feed& feed) {
    if (side == Side::a) std::ranges::transform(findings, findings.begin(), as_unrepeatable);
    add_new_causes(causes_, findings, feed);
  }

  // Gives the round in which nothing more can be fed. Of each earlier one, only the first set-up cause counts: any
  // finding behind it is its effect, or is blurred by it and shows again.
  Round feed_setup(Side side, Round round) {
    while (true) {
      const std::vector<Finding>& findings = round.report.findings;
      const auto first = std::ranges::find_if(
          findings, [&](const Finding& finding) { return feed_against(finding, round.feed) != round.feed; });
      if (first == findings.end()) return round;
      std::optional<Round> next = attempt(side, feed_against(*first, round.feed));
      if (!next) return round;
      add(side, {*first}, round.feed);
      round = std::move(*next);
    }
  }

  void check_repetition() {
    Round round = compare(Side::a, {});
    repeats_ = round.report.verdict == Verdict::identical || round.report.verdict == Verdict::inconclusive;
    if (repeats_) return;
    runner_.tell("warning", "a does not repeat: two runs of it differ");
    if (round.report.verdict == Verdict::rounding) {
      notes_.push_back(reason("a does not repeat: two runs of it differ by rounding.",
                              "for the same bits, use deterministic algorithms and a fixed thread count."));
    }
    round = feed_setup(Side::a, std::move(round));
    drop_findings_of_unfed_targets(round);
    add(Side::a, round.report.findings, round.feed);
    own_feed_ = round.feed;
  }

  void collect_causes(Round& round) {
    if (!repeats_ || std::ranges::any_of(round.report.findings, is_near_tolerance)) allow_for_noise(round);
    drop_findings_of_unfed_targets(round);
    add(Side::b, round.report.findings, round.feed);
  }

  void allow_for_noise(Round& round) {
    if (round.report.verdict == Verdict::identical) return;
    try {
      DiffOptions options = options_;
      options.noise = record({.feed = round.feed, .jitter = true});
      round.report = diff(reference_, round.recording, options);
      runner_.tell("allowing for that noise", verdict_name(round.report.verdict));
    } catch (const InputError& error) {
      note_failure("Measuring the noise", error);
    }
  }

  // With a's inputs and its own targets, a run has another loss through no fault of its own.
  void drop_findings_of_unfed_targets(Round& round) {
    const auto in_loss = [](const Finding& finding) { return finding.phase == Phase::loss; };
    if (!round.feed.batches || has_targets(reference_) || std::erase_if(round.report.findings, in_loss) == 0) return;
    if (std::exchange(targets_noted_, true)) return;
    notes_.push_back(
        reason("With a's batches the loss still differs, but it is hand-written, so its targets could not be fed. The "
               "loss and the gradients were not judged.",
               "give both runs the same data, and investigate again."));
  }

  void find_operator(FedFinding& cause) {
    Finding& finding = cause.finding;
    RunRequest request{.steps = *finding.step + 1, .feed = cause.feed, .operators_of = finding.where};
    try {
      const Recording a = record(request);
      request.side = Side::b;
      const Report report = diff(a, record(request), {});
      const auto finer = std::ranges::find(report.findings, finding.where, &Finding::where);
      if (finer != report.findings.end() && finer->phase == Phase::forward) finding = *finer;
    } catch (const InputError& error) {
      note_failure("Recording operators", error);
    }
  }

  Runner& runner_;
  const Commands& commands_;
  Window window_;
  Recording reference_;
  DiffOptions options_;
  bool repeats_ = true;  // bit for bit
  Feed own_feed_;        // that A needs to agree with itself
  bool targets_noted_ = false;
  std::vector<FedFinding>& causes_;
  std::vector<Finding>& notes_;
  std::map<Side, std::set<CompilerSwitch>>& compilers_;
};

}  // namespace

// "a's weights and batches"
std::string describe(const Feed& feed) {
  return fmt::format("a's {}{}", fmt::join(feed.kinds(), " and "),
                     feed.reload_weights ? ", reloading the weights at every step" : "");
}

std::string describe(const RunRequest& request) {
  std::string line = fmt::format("{} of {}", counted(request.steps, "step"), side_name(request.side));
  if (request.first_step > 0) line += fmt::format(", in detail from step {}", *request.first_step);
  if (request.float32) line += ", in float32";
  if (!request.pins.empty()) line += ", pinned";
  if (!request.compiler.empty()) line += ", " + describe(request.compiler);
  if (request.feed != Feed()) line += ", with " + describe(request.feed);
  if (request.same_inputs)
    line += request.keep_values ? ", keeping each module's inputs" : ", and each module's inputs";
  if (request.jitter) line += ", jittered to measure the noise";
  if (const auto& module = request.operators_of)
    line += ", and the operators of " + (module->empty() ? "the root module" : *module);
  return line;
}

std::string describe(const Report& report) {
  std::string line(verdict_name(report.verdict));
  for (const Finding& finding : report.findings)
    line += (&finding == report.findings.data() ? ": " : ", ") + std::string(id_of(finding.cause));
  return line;
}

Examined examine(Runner& runner, const Commands& commands, const Window& window, Evidence& evidence) {
  return Examination(runner, commands, window, evidence).run(window.first == 0 && !window.float32);
}

bool shows_fault(Runner& runner, const Commands& commands, const Window& window) {
  Evidence unused;
  return Examination(runner, commands, window, unused).shows_fault();
}

}  // namespace traindiff::experiments
