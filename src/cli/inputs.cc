#include "cli/inputs.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <filesystem>

#include "curves/curves.h"
#include "trace/reader.h"
#include "trace/recording.h"

namespace traindiff {

Source source_of(const std::string& argument) {
  const std::filesystem::path path = path_and_steps(argument).first;
  if (path == "-") return Source::logs;
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    throw InputError(
        fmt::format("there is no recording, log or checkpoint at '{}': {}. Make a recording with `traindiff record -o "
                    "DIR -- COMMAND`.",
                    path.string(), error ? error.message() : "it does not exist"));
  }
  if (is_recording(path)) return Source::recordings;
  return checkpoints::is_checkpoint(path) ? Source::checkpoints : Source::logs;
}

std::vector<Option> log_options() {
  return {
      {.name = "--metric", .value = "NAME", .help = "Which of a log's values to read", .repeats = true},
      {.name = "--pattern",
       .value = "REGEX",
       .help = "Where a log's numbers are, by groups named step and loss",
       .repeats = true},
      {.name = "--run",
       .value = "NAME",
       .help = "Which of a log's runs to read: its name, its number or last",
       .repeats = true},
      {.name = "--rank", .value = "N", .help = "Which of a log's ranks to read, and not their mean", .repeats = true},
  };
}

logs::Choices choices_for(const Arguments& arguments, bool is_b) {
  const auto chosen = [&](const char* option) -> std::optional<std::string> {
    const std::vector<std::string> values = arguments.values(option);
    if (values.size() > (arguments.has("B") ? 2U : 1U))
      throw InputError(fmt::format("{} can be given once for each log.", option));
    if (values.empty()) return std::nullopt;
    const std::string& value = is_b ? values.back() : values.front();
    return value.empty() ? std::nullopt : std::optional(value);
  };
  logs::Choices choices{.metric = chosen("--metric"), .pattern = chosen("--pattern"), .run = chosen("--run")};
  if (const auto rank = chosen("--rank")) {
    const auto [end, error] = std::from_chars(rank->data(), rank->data() + rank->size(), choices.rank.emplace());
    if (error != std::errc() || end != rank->data() + rank->size() || choices.rank < 0)
      throw InputError(fmt::format("--rank: '{}' is not a whole number from 0 up.", *rank));
  }
  return choices;
}

void refuse_options(const Arguments& arguments, std::initializer_list<const char*> options, std::string_view because) {
  for (const char* option : options) {
    if (arguments.has(option)) throw InputError(fmt::format("{} {}.", option, because));
  }
}

logs::Log open_curves(const std::string& argument, const logs::Choices& choices) {
  if (source_of(argument) == Source::recordings) return curves::log_of(open_recording(argument), choices);
  const auto [path, steps] = path_and_steps(argument);
  logs::Log log = logs::read_log(path, choices);
  curves::select_steps(log, steps);
  return log;
}

checkpoints::Checkpoint open_weights(const std::string& argument) {
  const auto [path, steps] = path_and_steps(argument);
  if (steps != StepRange{})
    throw InputError(fmt::format("{} is a checkpoint, and has no steps to choose.", path.string()));
  return checkpoints::open_checkpoint(path);
}

double real_number(const Arguments& arguments, const char* option, double least) {
  const std::string text = arguments.value(option).value_or("0");
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || end != text.c_str() + text.size() || !std::isfinite(value) || value < least)
    throw InputError(fmt::format("{}: '{}' is not a number {}.", option, text, least > 0 ? "above 0" : "from 0 up"));
  return value;
}

}  // namespace traindiff
