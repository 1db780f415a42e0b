// traindiff check
#include "diagnose/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "cli/command.h"
#include "cli/console.h"
#include "report/json.h"
#include "report/terminal.h"
#include "report/text.h"
#include "trace/folder.h"
#include "trace/reader.h"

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

double positive_number(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (end != text.c_str() + text.size() || !std::isfinite(value) || value <= 0)
    throw InputError(fmt::format("--peak-tflops: '{}' is not a number above 0.", text));
  return value;
}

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
    const Report report = check(recording, is_live ? CheckOptions{options.peak_tflops, kFollowingPatience} : options);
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

int run_check(const Arguments& arguments) {
  CheckOptions options;
  if (const auto peak = arguments.value("--peak-tflops")) options.peak_tflops = positive_number(*peak);
  const std::string& name = arguments.given.at("RUN");
  const Report report = arguments.has("--follow") ? follow(name, options) : check(open_recording(name), options);
  print(arguments.has("--json") ? to_json(report) : to_terminal(report, wants_colour()));
  return exit_code(report.verdict);
}

}  // namespace

Command check_command() {
  return {
      .name = "check",
      .summary = "Find what is wrong with one run: NaN, spikes, hangs, memory, speed, crashes",
      .parameters =
          {
              {.name = "RUN", .help = "DIR, or DIR@START:END for some of its steps", .required = true},
              {.name = "--json", .help = "Print the report as JSON"},
              {.name = "--follow", .help = "Watch a live run until it shows a fault or ends"},
              {.name = "--peak-tflops", .value = "N", .help = "The peak rate of one rank's device, for MFU"},
          },
      .epilogue = R"(Exit status: 0 healthy, 1 unhealthy, 2 error, 3 inconclusive.

Examples:
  traindiff check run
  traindiff check run --follow
  traindiff check run@0:5 --json)",
      .run = run_check,
  };
}

}  // namespace traindiff
