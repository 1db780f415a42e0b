// traindiff record
#include <fmt/core.h>

#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/recorded_run.h"
#include "cli/whole_number.h"
#include "trace/reader.h"
#include "trace/recording.h"

namespace traindiff {
namespace {

// `env` and `timeout` also use it for a failure of their own.
constexpr int kStrictFailure = 125;

std::string parse_level(const std::string& text) {
  if (text != "step" && text != "module" && text != "op") {
    throw InputError(fmt::format("'{}' is no level. Use step, module or op.", text));
  }
  return text;
}

std::string as_given(const std::string& text) { return text; }

std::string parse_count(const std::string& text) { return std::to_string(whole_number(text, 1)); }

std::string parse_steps(const std::string& text) {
  if (text.find(':') == std::string::npos) return "0:" + parse_count(text);
  const StepRange range = parse_step_range(text);
  return fmt::format("{}:{}", range.start, range.end);
}

// A flag that reaches the recorder as an environment variable.
struct Setting {
  Parameter parameter;
  const char* variable;
  std::string (*parse)(const std::string&);  // gives the variable's value; throws InputError
  std::optional<std::string> fallback;       // with none, the variable is removed
};

std::vector<Setting> settings() {
  return {
      {{"--level", "LEVEL",
        "step: batches, loss, gradients, weights. module (default): also each module's tensors. op: also operators"},
       "TRAINDIFF_LEVEL",
       parse_level,
       "module"},
      {{"--only", "MODULE", "With --level op: only this module's operators, by its dotted name; \"\" is the root"},
       "TRAINDIFF_ONLY",
       as_given},
      {{"--steps", "START:END", "The steps to record in detail; N means 0:N (default: the first 20 of each model)"},
       "TRAINDIFF_STEPS",
       parse_steps},
      {{"--stop-after", "N", "End the training after N steps"}, "TRAINDIFF_STOP_AFTER", parse_count},
  };
}

Variables parse_settings(const Arguments& arguments) {
  if (arguments.has("--only") && arguments.value("--level") != "op") {
    throw InputError("--only chooses the module whose operators are recorded. Add --level op.");
  }
  Variables variables;
  for (const Setting& setting : settings()) {
    const auto given = arguments.value(setting.parameter.name);
    try {
      variables[setting.variable] = given ? setting.parse(*given) : setting.fallback;
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", setting.parameter.name, error.what()));
    }
  }
  return variables;
}

std::string why_it_cannot_start(const std::string& program, int status) {
  const char* advice = status == kNotFound ? "Check its spelling and PATH." : "Give it permission with `chmod +x`.";
  if (program.ends_with(".py")) advice = "Put `python` before a script.";
  if (program.find('=') != std::string::npos) advice = "Set variables before `traindiff`, or put `env` before them.";
  if (program.find(' ') != std::string::npos) advice = "Give the command as separate words, without quotes around it.";
  return fmt::format("the command '{}' {}. {}", program, status == kNotFound ? "was not found" : "is not executable",
                     advice);
}

int run(const Arguments& arguments) {
  if (arguments.command.empty()) {
    throw InputError("no command to record. Put it after `--`, as in `traindiff record -o ref -- python train.py`.");
  }
  const bool strict = arguments.has("--strict");
  const RecordedRun request{.command = arguments.command,
                            .folder = arguments.given.at("--output"),
                            .settings = parse_settings(arguments),
                            .force = arguments.has("--force"),
                            .verify = strict};
  if (request.folder.empty()) throw InputError("--output is empty. Name a folder for the recording.");
  if (const int status = check_program(request.command.front()); status != 0) {
    tell("error", why_it_cannot_start(request.command.front(), status));
    return status;
  }

  const Outcome outcome = run_recorded(request);
  if (outcome.problem) {
    tell(strict ? "error" : "warning", *outcome.problem);
    if (strict) return kStrictFailure;
  }
  if (outcome.ending.signal != 0) throw Interrupted(outcome.ending.signal);
  return outcome.ending.status;
}

}  // namespace

Command record_command() {
  std::vector<Parameter> parameters = {
      {.name = "--output", .value = "DIR", .help = "The folder to record into", .short_name = "-o", .required = true}};
  for (const Setting& setting : settings()) parameters.push_back(setting.parameter);
  parameters.push_back({.name = "--strict", .help = "Exit 125 if nothing was recorded or the recorder failed"});
  parameters.push_back({.name = "--force", .help = "Replace an earlier recording in DIR; other files stay"});
  return {
      .name = "record",
      .summary = "Run the command after `--`, and record every training process under it",
      .parameters = parameters,
      .wraps_command = true,
      .epilogue = R"(The command keeps its input, output, signals and exit status.

Examples:
  traindiff record -o ref -- python train.py
  traindiff record -o new --stop-after 5 -- bash launch.sh
  traindiff record -o late --level step --steps 1000:1010 -- python train.py)",
      .run = run,
  };
}

}  // namespace traindiff
