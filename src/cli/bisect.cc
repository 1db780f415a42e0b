// traindiff bisect
#include "cli/bisect_differences.h"
#include "cli/bisect_versions.h"
#include "cli/command.h"
#include "cli/console.h"
#include "cli/pins.h"
#include "cli/record_settings.h"
#include "cli/repeated_runs.h"
#include "cli/temporary_folder.h"
#include "report/json.h"
#include "report/terminal.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

int run_bisect(const Arguments& arguments) {
  const auto list = arguments.value("--versions");
  if (!list && !arguments.has("--a"))
    throw InputError("--a is missing. Give the reference's command, or a list with --versions.");
  const std::optional<std::string> a =
      arguments.has("--a") ? std::optional(shell_command(arguments, "--a")) : std::nullopt;
  const std::string b = shell_command(arguments, "--b");
  const std::vector<std::string> versions = list ? parse_versions(*list, b, a.has_value()) : std::vector<std::string>();
  Trials::Options options{.steps = chosen_steps(arguments), .exact = arguments.has("--exact")};
  if (const auto pins = arguments.value("--pin")) options.pins.given.emplace("--pin", *pins);
  parse_settings(options.pins);  // refuses an unknown pin before anything runs

  const auto output = arguments.value("--output");
  std::optional<TemporaryFolder> temporary;
  options.folder = output ? empty_folder(*output) : temporary.emplace().path();
  Trials trials(options);
  const Report report = list ? bisect_versions(trials, a, b, versions) : bisect_differences(trials, *a, b);
  temporary.reset();  // before a closed pipe can end the program
  print(arguments.has("--json") ? to_json(report) : to_terminal(report, wants_colour()));
  return exit_code(report.verdict);
}

}  // namespace

Command bisect_command() {
  return {
      .name = "bisect",
      .summary = "Find by experiment which variable, import, setting, feature or version parts two runs",
      .parameters =
          {
              {.name = "--a", .value = "COMMAND", .help = "The reference, as one shell string"},
              {.name = "--b",
               .value = "COMMAND",
               .help = "The other command; with --versions, {} stands for one",
               .required = true},
              {.name = "--versions", .value = "LIST", .help = "Versions or commits in order, the good end first"},
              {.name = "--steps", .value = "N", .help = "Stop each run after N steps (default: 10)"},
              {.name = "--exact", .help = "Count any other bit as a divergence"},
              pin_option(),
              {.name = "--output", .value = "DIR", .help = "Keep the recordings and logs in DIR", .short_name = "-o"},
              {.name = "--json", .help = "Print the report as JSON"},
          },
      .epilogue = R"help(Each command is run many times, so it should not resume from what an earlier run has saved.
Exit status: 0 identical or rounding, 1 diverged, 2 error, 3 inconclusive.

Examples:
  traindiff bisect --a 'python train.py' --b 'bash launch_on_cluster.sh' --steps 2
  traindiff bisect --versions 2.9.1,2.10.0,2.11.0,2.12.0 --b 'venvs/{}/bin/python train.py'
  traindiff bisect --versions "$good $(git rev-list --reverse $good..HEAD)" \
    --b 'cd scratch-clone && git checkout -q {} && python train.py')help",
      .run = run_bisect,
  };
}

}  // namespace traindiff
