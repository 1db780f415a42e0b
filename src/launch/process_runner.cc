#include "launch/process_runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <fstream>

#include "align/job.h"
#include "launch/compiler_plan.h"
#include "launch/record.h"
#include "launch/recorder_options.h"
#include "privacy/error_text.h"
#include "report/console.h"
#include "report/verdict.h"
#include "trace/kept_files.h"
#include "trace/reader.h"

namespace traindiff::launch {
namespace {

namespace fs = std::filesystem;
using experiments::RunRequest;
using experiments::RunResult;

// Enough for the end of a traceback.
constexpr size_t kTailLines = 20;
constexpr std::streamoff kTailBytes = 8192;

bool has_bash() { return check_program("bash") == 0; }

// No input, since the command runs many times and nobody sees its prompts.
std::vector<std::string> in_shell(const std::string& command, const fs::path& log) {
  return {"/bin/sh", "-c", R"(exec "$0" -c "$1" </dev/null >"$2" 2>&1)", has_bash() ? "bash" : "/bin/sh", command, log};
}

std::vector<std::string> masked_tail(const fs::path& log) {
  std::ifstream file(log, std::ios::ate);
  file.seekg(std::max<std::streamoff>(std::streamoff(file.tellg()) - kTailBytes, 0));
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  if (lines.size() > kTailLines) lines.erase(lines.begin(), lines.end() - kTailLines);
  const auto secrets = privacy::Secrets::of_this_process();
  for (std::string& line : lines) line = privacy::safe_message(line, secrets);
  return lines;
}

// The rank that stops first leaves the others waiting for it in vain, and their launcher then reports a failure.
bool ranks_were_stopped(const fs::path& folder, int64_t steps) {
  std::vector<Job> jobs = open_jobs(open_recording(folder));
  if (jobs.size() != 1 || jobs.front().world_size() == 1 || !jobs.front().missing_ranks().empty()) return false;
  jobs.front().drain();
  return jobs.front().steps() == steps;
}

// Of its quickest step. 0 if it has fewer than `steps`.
double seconds_per_step(const Recording& recording, int64_t steps) {
  double quickest = INFINITY;
  int64_t last = -1;
  Reader reader(recording.files.front());
  while (const std::optional<Step> step = reader.next()) {
    last = step->index;
    const auto vitals = std::ranges::find(step->events, Kind::vitals, &Event::kind);
    if (vitals == step->events.end()) continue;
    double microseconds = 1;
    for (const char* phase : {"@data", "@forward", "@backward", "@communication", "@update"})
      microseconds += number(vitals->attributes, phase).value_or(0);
    quickest = std::min(quickest, microseconds / 1e6);
  }
  const bool was_stopped = reader.closing() && reader.closing()->reason == Closing::Reason::stopped;
  return last + 1 == steps && was_stopped && std::isfinite(quickest) ? quickest : 0;
}

bool draws_in_forward(const Recording& recording) {
  const auto is_draw = [](const Event& event) {
    return event.kind == Kind::random && event.slot != "start" && event.name != "python" && event.name != "numpy";
  };
  for (const fs::path& file : recording.files) {
    Reader reader(file);
    while (const std::optional<Step> step = reader.next()) {
      if (std::ranges::any_of(step->events, is_draw)) return true;
    }
  }
  return false;
}

RecorderOptions options_for(const RunRequest& request) {
  RecorderOptions options{
      .level = request.operators_of ? "op" : "module",
      .only = request.operators_of,
      .steps = request.first_step ? std::optional(StepRange{*request.first_step, request.steps}) : std::nullopt,
      .stop_after = request.steps,
      .feed = request.feed.kinds(),
      .reload_weights = request.feed.reload_weights,
      .skip_biases = true,
      .jitter = request.jitter,
      .float32 = request.float32,
      .same_inputs = request.same_inputs,
      .pins = request.pins};
  if (request.keep_values) options.keep.assign(kKeptKinds.begin(), kKeptKinds.end());
  if (!options.feed.empty()) {
    options.from = *request.feed_from;
    options.from->steps = {};
  }
  return options;
}

Recording record_in_shell(const RunRequest& request, const fs::path& folder, Variables settings) {
  const fs::path log = folder.string() + ".log";
  settings.merge(recorder_variables(options_for(request)));
  const auto [ending, problem, refusal] =
      record({.command = in_shell(request.command, log), .folder = folder, .settings = settings, .verify = true});
  const int signal = ending.signal;
  if (signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT) throw Interrupted(signal);
  if (refusal) throw InputError(*refusal);
  if (!problem && (!ending.failed() || ranks_were_stopped(folder, request.steps))) {
    Recording recording = open_recording(folder);
    recording.steps.start = request.first_step.value_or(0);
    return recording;
  }

  tell_excerpt(masked_tail(log));
  if (!ending.failed()) throw InputError(fmt::format("--{}: {}", side_name(request.side), *problem));
  throw InputError(fmt::format(
      "--{}: the command {}. The end of its output is on standard error; make it run for the steps that are compared.",
      side_name(request.side),
      signal != 0 ? fmt::format("died by signal {}", signal) : fmt::format("exited with {}", ending.code)));
}

// python/hook/_traindiff_experiment.py reads this file, and writes those that read_observations() reads.
void write_plan(const fs::path& path, const std::vector<experiments::Override>& overrides) {
  constexpr std::array kActions = {"set", "unset", "import", "setting", "off"};  // by Override::Action
  std::ofstream file(path, std::ios::binary);
  for (const auto& [action, name, value] : overrides)
    file << kActions.at(static_cast<size_t>(action)) << '\0' << name << '\0' << value << '\0';
  if (!file.flush()) throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

void read_observations(const fs::path& folder, RunResult& result) {
  std::ifstream file(folder / "variables", std::ios::binary);
  for (std::string entry; std::getline(file, entry, '\0');) {
    if (const size_t equals = entry.find('='); equals != std::string::npos)
      result.variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  for (const experiments::Feature& feature : experiments::kFeatures) {
    if (fs::exists(folder / fmt::format("uses-{}", feature.name))) result.features.emplace(feature.name);
  }
  std::vector<Job> jobs = open_jobs(result.recording);
  Run& first = jobs.front().runs().front();
  first.drain();
  result.environment = first.environment().at();
}

}  // namespace

void ProcessRunner::tell(std::string_view topic, std::string_view message) { traindiff::tell(topic, message); }

std::string ProcessRunner::shell() const { return has_bash() ? "bash" : "sh"; }

RunResult ProcessRunner::execute(const RunRequest& request) {
  const fs::path folder = folder_ / fmt::format("{}-{}", run_count(), side_name(request.side));
  const TemporaryFolder compiler_folder;
  write_compiler_plan(compiler_folder.path(), request.compiler);
  Variables settings{{"TRAINDIFF_COMPILER", compiler_folder.path()}};
  // Variables can hold secrets, so they never go into the folder that the user may keep.
  std::optional<TemporaryFolder> private_folder;
  if (request.overrides) {
    write_plan(private_folder.emplace().path() / "plan", *request.overrides);
    settings.emplace("TRAINDIFF_EXPERIMENT", private_folder->path());
  }
  RunResult result{record_in_shell(request, folder, std::move(settings))};
  result.compiler = read_compiler_switches(compiler_folder.path());
  result.draws = request.compiler.contains({experiments::SwitchKind::off}) && draws_in_forward(result.recording);
  if (private_folder) read_observations(private_folder->path(), result);
  if (request.keep_values) result.seconds_per_step = seconds_per_step(result.recording, request.steps);
  return result;
}

}  // namespace traindiff::launch
