// traindiff investigate
#include "cli/command.h"
#include "cli/console.h"
#include "cli/investigate_method.h"
#include "cli/repeated_runs.h"
#include "cli/temporary_folder.h"
#include "report/json.h"
#include "report/terminal.h"

namespace traindiff {
namespace {

int run_investigate(const Arguments& arguments) {
  const std::string a = shell_command(arguments, "--a");
  const std::string b = shell_command(arguments, "--b");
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
