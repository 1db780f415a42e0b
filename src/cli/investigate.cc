// traindiff investigate
#include <fmt/core.h>

#include "cli/command.h"
#include "cli/console.h"
#include "cli/investigate_method.h"
#include "cli/temporary_folder.h"
#include "cli/whole_number.h"
#include "report/json.h"
#include "report/terminal.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

// Enough for momentum and a warm-up to show. The reference's weights are kept for each.
constexpr int64_t kDefaultSteps = 10;

int64_t chosen_steps(const Arguments& arguments) {
  const auto given = arguments.value("--steps");
  try {
    return given ? whole_number(*given, 1) : kDefaultSteps;
  } catch (const InputError& error) {
    throw InputError(fmt::format("--steps: {}", error.what()));
  }
}

std::string command(const Arguments& arguments, const char* flag) {
  const std::string& text = arguments.given.at(flag);
  if (text.find_first_not_of(" \t\n") == std::string::npos) {
    throw InputError(fmt::format("{0} is empty. Give a command in quotes, as in {0} 'python train.py'.", flag));
  }
  return text;
}

fs::path empty_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error || !fs::is_empty(folder, error)) {
    throw InputError(fmt::format("--output: can't use '{}': {}. Name a new or an empty folder.", folder.string(),
                                 error ? error.message() : "it is not empty"));
  }
  return folder;
}

int run_investigate(const Arguments& arguments) {
  const std::string a = command(arguments, "--a");
  const std::string b = command(arguments, "--b");
  const int64_t steps = chosen_steps(arguments);
  const auto output = arguments.value("--output");
  std::optional<TemporaryFolder> temporary;
  Runs runs(a, b, output ? empty_folder(*output) : temporary.emplace().path(), steps);
  const Report report = investigate(runs);
  temporary.reset();  // before a closed pipe can end the program
  print(arguments.has("--json") ? to_json(report) : to_terminal(report, wants_colour()));
  return exit_code(report.verdict);
}

}  // namespace

Command investigate_command() {
  return {
      .name = "investigate",
      .summary = "Run two commands as often as it takes, and list every cause that parts them",
      .parameters =
          {
              {.name = "--a", .value = "COMMAND", .help = "The reference, as one shell string", .required = true},
              {.name = "--b", .value = "COMMAND", .help = "The command to compare with it", .required = true},
              {.name = "--steps", .value = "N", .help = "Stop each run after N steps (default: 10)"},
              {.name = "--output", .value = "DIR", .help = "Keep the recordings and logs in DIR", .short_name = "-o"},
              {.name = "--json", .help = "Print the report as JSON"},
          },
      .epilogue = R"(Each command is run several times, so it should not resume from what an earlier run has saved.
Exit status: 0 identical or rounding, 1 diverged, 2 error, 3 inconclusive.

Examples:
  traindiff investigate --a 'python train.py' --b 'python train.py --fused'
  traindiff investigate --a 'cd old && python train.py' --b 'python train.py' --steps 3 -o runs)",
      .run = run_investigate,
  };
}

}  // namespace traindiff
