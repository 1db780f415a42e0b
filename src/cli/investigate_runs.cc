#include "cli/investigate_runs.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <deque>
#include <fstream>
#include <utility>

#include "align/job.h"
#include "cli/console.h"
#include "cli/record_settings.h"
#include "cli/recorded_run.h"
#include "report/text.h"
#include "report/verdict.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

// Enough for the end of a traceback.
constexpr size_t kTailLines = 20;
constexpr std::streamoff kTailBytes = 8192;

std::string kinds(const Pins& pins, const char* separator) {
  std::string list;
  for (const auto& [pinned, kind] :
       {std::pair(pins.weights, "weights"), std::pair(pins.batches, "batches"), std::pair(pins.masks, "masks")}) {
    if (pinned) list.append(list.empty() ? "" : separator).append(kind);
  }
  return list;
}

// No input, since the command runs many times and nobody sees its prompts.
std::vector<std::string> in_shell(const std::string& command, const fs::path& log) {
  const char* shell = check_program("bash") == 0 ? "bash" : "/bin/sh";
  return {"/bin/sh", "-c", R"(exec "$0" -c "$1" </dev/null >"$2" 2>&1)", shell, command, log};
}

void show_tail(const fs::path& log) {
  std::ifstream file(log, std::ios::ate);
  file.seekg(std::max<std::streamoff>(std::streamoff(file.tellg()) - kTailBytes, 0));
  std::deque<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    lines.push_back(line);
    if (lines.size() > kTailLines) lines.pop_front();
  }
  for (const std::string& line : lines) std::fputs(fmt::format("  | {}\n", printable(line)).c_str(), stderr);
}

// The rank that stops first leaves the others waiting for it in vain, and their launcher then reports a failure.
bool ranks_were_stopped(const fs::path& folder, int64_t steps) {
  std::vector<Job> jobs = open_jobs(open_recording(folder));
  if (jobs.size() != 1 || jobs.front().world_size() == 1 || !jobs.front().missing_ranks().empty()) return false;
  jobs.front().drain();
  return jobs.front().steps() == steps;
}

void check_outcome(const Outcome& outcome, Side side, const fs::path& folder, int64_t steps, const fs::path& log) {
  const auto [status, signal] = outcome.ending;
  if (signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT) throw Interrupted(signal);
  if (outcome.refusal) throw InputError(*outcome.refusal);
  if (!outcome.problem && ((status == 0 && signal == 0) || ranks_were_stopped(folder, steps))) return;
  show_tail(log);
  if (status == 0 && signal == 0) throw InputError(fmt::format("--{}: {}", side_name(side), *outcome.problem));
  throw InputError(fmt::format(
      "--{}: the command {}. The end of its output is on standard error; make it run for the steps that are compared.",
      side_name(side), signal != 0 ? fmt::format("died by signal {}", signal) : fmt::format("exited with {}", status)));
}

}  // namespace

std::string describe(const Pins& pins) {
  return fmt::format("a's {}{}", kinds(pins, " and "), pins.reload ? ", reloading the weights at every step" : "");
}

Runs::Runs(std::string command_a, std::string command_b, fs::path folder, int64_t steps)
    : command_a_(std::move(command_a)), command_b_(std::move(command_b)), folder_(std::move(folder)), steps_(steps) {}

std::string Runs::command_of(Side side) const {
  const std::string& command = side == Side::a ? command_a_ : command_b_;
  const bool needs_shell =
      command.find_first_of(";&|<>()\n") != std::string::npos || command.find('=') < command.find(' ');
  return needs_shell ? shell_line({"sh", "-c", command}) : command;
}

Recording Runs::record_reference() {
  Recording recording = record({}, true);
  reference_ = recording.name;
  return recording;
}

Recording Runs::record(const Trial& trial) { return record(trial, false); }

Recording Runs::record(const Trial& trial, bool keep) {
  const int64_t steps = trial.steps.value_or(steps_);
  Arguments flags{.given = {{"--steps", std::to_string(steps)}, {"--stop-after", std::to_string(steps)}}};
  std::string manner;
  if (keep) flags.given["--keep"] = "weights,batches,masks";
  if (trial.pins != Pins()) {
    flags.given.insert({{"--from", reference_}, {"--feed", kinds(trial.pins, ",")}});
    if (trial.pins.reload) flags.given["--reload-weights"] = "";
    manner += ", with " + describe(trial.pins);
  }
  if (trial.jitter) {
    flags.given["--jitter"] = "";
    manner += ", jittered to measure the noise";
  }
  if (const auto& module = trial.operators_of) {
    flags.given.insert({{"--level", "op"}, {"--only", *module}});
    manner += ", and the operators of " + (module->empty() ? "the root module" : *module);
  }

  const std::string name = fmt::format("{}-{}", ++count_, side_name(trial.side));
  tell(fmt::format("run {}", count_), fmt::format("{} of {}{}", counted(steps, "step"), side_name(trial.side), manner));
  const fs::path log = folder_ / (name + ".log");
  Variables settings = parse_settings(flags);
  settings[kSkipBiases] = "1";
  const Outcome outcome = run_recorded({.command = in_shell(trial.side == Side::a ? command_a_ : command_b_, log),
                                        .folder = folder_ / name,
                                        .settings = settings,
                                        .verify = true});
  check_outcome(outcome, trial.side, folder_ / name, steps, log);
  return open_recording(folder_ / name);
}

}  // namespace traindiff
