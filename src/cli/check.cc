// traindiff check
#include "diagnose/check.h"

#include "cli/command.h"
#include "cli/console.h"
#include "report/json.h"
#include "report/terminal.h"

namespace traindiff {
namespace {

int run_check(const Arguments& arguments) {
  const Report report = check(open_recording(arguments.given.at("RUN")));
  print(arguments.has("--json") ? to_json(report) : to_terminal(report, wants_colour()));
  return exit_code(report.verdict);
}

}  // namespace

Command check_command() {
  return {
      .name = "check",
      .summary = "Find the faults that one recording shows by itself",
      .parameters =
          {
              {.name = "RUN", .help = "DIR, or DIR@START:END for some of its steps", .required = true},
              {.name = "--json", .help = "Print the report as JSON"},
          },
      .epilogue = R"(Exit status: 0 healthy, 1 unhealthy, 2 error, 3 inconclusive.

Examples:
  traindiff check parallel
  traindiff check parallel@0:5 --json)",
      .run = run_check,
  };
}

}  // namespace traindiff
