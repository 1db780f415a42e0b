// traindiff check
#include "diagnose/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/views.h"
#include "curves/curves.h"
#include "report/text.h"
#include "trace/folder.h"
#include "trace/reader.h"
#include "weights/weights.h"

namespace traindiff {
namespace {

using namespace std::chrono_literals;

// The recording may be started at the same moment.
constexpr auto kTimeToAppear = 5s;
constexpr auto kShortestPause = 500ms;
// Each look reads the whole recording, and should take at most a fifth of one processor.
constexpr int kPauseForWork = 4;
// Nobody has said that the run is stuck, so a checkpoint that one rank writes gets more time.
constexpr double kFollowingPatience = 30;

Recording open_once_it_appears(const std::string& name) {
  for (const auto deadline = std::chrono::steady_clock::now() + kTimeToAppear;; std::this_thread::sleep_for(100ms)) {
    try {
      return open_recording(name);
    } catch (const InputError&) {
      if (std::chrono::steady_clock::now() > deadline) throw;
    }
  }
}

// Until the run is found to be unhealthy, or has ended.
Report follow(const std::string& name, const CheckOptions& options) {
  for (int64_t told = -1;;) {
    const auto start = std::chrono::steady_clock::now();
    const bool is_live = std::ranges::any_of(open_once_it_appears(name).folders, is_claimed);
    // Opened again, since files that were written just before its end must not be missed.
    const Recording recording = open_once_it_appears(name);
    if (options.details != nullptr) *options.details = {};
    const Report report =
        check(recording, is_live ? CheckOptions{options.peak_tflops, kFollowingPatience, options.details} : options);
    // A flat start is common, so that finding waits for the end.
    const bool is_sick =
        std::ranges::any_of(report.findings, [](const Finding& each) { return each.cause != "loss.stalled"; });
    const bool has_range = report.coverage.steps == recording.steps.end - recording.steps.start;
    if (!is_live || is_sick || (has_range && report.verdict == Verdict::healthy)) return report;
    if (told < 0 || report.coverage.steps > 2 * told) {
      told = report.coverage.steps;
      tell("following", fmt::format("{} has {} so far, and no fault", name, counted(told, "step")));
    }
    std::this_thread::sleep_for(std::max<std::chrono::steady_clock::duration>(
        kShortestPause, kPauseForWork * (std::chrono::steady_clock::now() - start)));
  }
}

Report check_input(const Arguments& arguments, Details* details) {
  const std::string& name = arguments.given.at("RUN");
  // A recording that is to be followed may not be there yet.
  const bool is_awaited = arguments.has("--follow") && !std::filesystem::is_regular_file(name) && name != "-";
  const Source source = is_awaited ? Source::recordings : source_of(name);
  if (source != Source::logs)
    refuse_options(arguments, {"--metric", "--pattern", "--run", "--rank"}, "is only for logs");
  if (source != Source::recordings) refuse_options(arguments, {"--follow", "--peak-tflops"}, "is only for recordings");
  if (source == Source::checkpoints) return weights::check(open_weights(name), details);
  if (source == Source::logs) {
    const logs::Choices choices = choices_for(arguments, false);
    return curves::check(open_curves(name, choices), choices, details);
  }
  CheckOptions options{.details = details};
  if (arguments.has("--peak-tflops")) options.peak_tflops = real_number(arguments, "--peak-tflops", 1e-300);
  return arguments.has("--follow") ? follow(name, options) : check(open_recording(name), options);
}

int run_check(const Arguments& arguments) {
  Views views(arguments, {arguments.given.at("RUN")});
  return views.show(check_input(arguments, views.details()));
}

}  // namespace

Command check_command() {
  Command command{
      .name = "check",
      .summary = "Find what is wrong with one run: NaN, spikes, hangs, memory, speed, crashes",
      .parameters =
          {
              {.name = "RUN",
               .help = "A recording, a log or a checkpoint. RUN@START:END is some of its steps",
               .required = true},
              {.name = "--follow", .help = "Watch a live recording until it shows a fault or ends"},
              {.name = "--peak-tflops", .value = "N", .help = "The peak rate of one rank's device, for MFU"},
          },
      .epilogue = R"(Exit status: 0 healthy, 1 unhealthy, 2 error, 3 inconclusive.

Examples:
  traindiff check run --follow
  traindiff check run@0:5 --json
  traindiff check train.log --html report.html
  traindiff check model.safetensors)",
      .run = run_check,
  };
  for (const auto& more : {log_options(), Views::options()})
    command.parameters.insert(command.parameters.end(), more.begin(), more.end());
  return command;
}

}  // namespace traindiff
