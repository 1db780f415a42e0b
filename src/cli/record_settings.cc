#include "cli/record_settings.h"

#include <fmt/core.h>

#include <filesystem>

#include "cli/kept_values.h"
#include "cli/pins.h"
#include "cli/whole_number.h"
#include "trace/reader.h"
#include "trace/recording.h"

namespace traindiff {
namespace {

std::string parse_level(const std::string& text) {
  if (text != "step" && text != "module" && text != "op") {
    throw InputError(fmt::format("'{}' is no level. Use step, module or op.", text));
  }
  return text;
}

std::string as_given(const std::string& text) { return text; }

std::string as_switch(const std::string& /*text*/) { return "1"; }

std::string parse_count(const std::string& text) { return std::to_string(whole_number(text, 1)); }

std::string as_seed(const std::string& text) { return std::to_string(whole_number(text, 0)); }

std::string parse_steps(const std::string& text) {
  if (text.find(':') == std::string::npos) return "0:" + parse_count(text);
  const StepRange range = parse_step_range(text);
  return fmt::format("{}:{}", range.start, range.end);
}

// The training may change its working folder.
std::string parse_new_file(const std::string& text) {
  const std::filesystem::path path = std::filesystem::absolute(text.empty() ? "." : text);
  std::error_code ignored;
  if (std::filesystem::symlink_status(path, ignored).type() != std::filesystem::file_type::not_found) {
    throw InputError(fmt::format("'{}' exists. Name a new file.", text));
  }
  if (!std::filesystem::is_directory(path.parent_path(), ignored)) {
    throw InputError(fmt::format("there is no folder {}. Create it first.", path.parent_path().string()));
  }
  return path;
}

// A flag that reaches the recorder as an environment variable.
struct Setting {
  Option parameter;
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
      {{"--keep", "LIST", "Store real values of the detailed steps: some of weights,batches,masks"},
       "TRAINDIFF_KEEP",
       parse_kinds},
      {{"--from", "RUN", "Feed the values that RUN kept to this run, in place of its own"}, "TRAINDIFF_FROM", as_given},
      {{"--feed", "LIST", "With --from: only some of weights,batches,masks (default: all that RUN kept)"},
       "TRAINDIFF_FEED",
       parse_kinds},
      {{"--reload-weights", "", "With --from: load RUN's weights at every step, not only at the start"},
       "TRAINDIFF_RELOAD_WEIGHTS",
       as_switch},
      {{"--repeat-batch", "", "With --from: feed RUN's first batch at every step"},
       "TRAINDIFF_REPEAT_BATCH",
       as_switch},
      {{"--save-weights", "FILE", "With --from: also write the fed starting weights as the framework's own checkpoint"},
       "TRAINDIFF_SAVE_WEIGHTS",
       parse_new_file},
      {{"--jitter", "", "Nudge each starting weight by one ulp, to make a run for `diff --noise`"},
       "TRAINDIFF_JITTER",
       as_switch},
      {{"--trace-nan", "", "Watch every module at every step, and keep the detail of a step that turns NaN or Inf"},
       "TRAINDIFF_TRACE_NAN",
       as_switch},
      {pin_option(), "TRAINDIFF_PIN", parse_pins},
      {{"--seed", "N", "With --pin: the seed (default: 0)"}, "TRAINDIFF_SEED", as_seed},
  };
}

}  // namespace

std::vector<Option> setting_parameters() {
  std::vector<Option> parameters;
  for (const Setting& setting : settings()) parameters.push_back(setting.parameter);
  return parameters;
}

Variables parse_settings(const Arguments& arguments) {
  if (arguments.has("--only") && arguments.value("--level") != "op") {
    throw InputError("--only chooses the module whose operators are recorded. Add --level op.");
  }
  for (const char* flag : {"--feed", "--reload-weights", "--repeat-batch", "--save-weights"}) {
    if (arguments.has(flag) && !arguments.has("--from")) {
      throw InputError(fmt::format("{} needs a run to take values from. Add --from RUN.", flag));
    }
  }
  if (arguments.has("--trace-nan") && (arguments.has("--keep") || arguments.value("--level") == "step"))
    throw InputError("--trace-nan watches every step's modules, so it goes with neither --keep nor --level step.");
  if (arguments.has("--seed") && !arguments.has("--pin"))
    throw InputError("--seed is the seed of the pins. Add --pin.");
  Variables variables{{kSkipBiases, std::nullopt}};
  for (const Setting& setting : settings()) {
    const auto given = arguments.value(setting.parameter.name);
    try {
      variables[setting.variable] = given ? setting.parse(*given) : setting.fallback;
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", setting.parameter.name, error.what()));
    }
  }
  add_pinned_variables(variables);
  if (arguments.has("--from")) {
    for (const auto& [name, value] : feeding_settings(arguments)) variables[name] = value;
  }
  return variables;
}

}  // namespace traindiff
