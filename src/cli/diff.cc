// traindiff diff
#include "diagnose/diff.h"

#include "cli/command.h"
#include "cli/console.h"
#include "report/json.h"
#include "report/terminal.h"

namespace traindiff {
namespace {

int run_diff(const Arguments& arguments) {
  const Recording a = open_recording(arguments.given.at("A"));
  const Recording b = open_recording(arguments.given.at("B"));
  const std::optional<std::string> noise = arguments.value("--noise");
  const DiffOptions options{.map = arguments.value("--map"),
                            .exact = arguments.has("--exact"),
                            .compare_attributes = !arguments.has("--no-attributes"),
                            .noise = noise ? std::optional(open_recording(*noise)) : std::nullopt};
  const Report report = diff(a, b, options);
  print(arguments.has("--json") ? to_json(report) : to_terminal(report, wants_colour()));
  return exit_code(report.verdict);
}

}  // namespace

Command diff_command() {
  return {
      .name = "diff",
      .summary = "Compare two recordings, and say where they first part",
      .parameters =
          {
              {.name = "A", .help = "The reference: DIR, or DIR@START:END for some of its steps", .required = true},
              {.name = "B", .help = "The run to compare with it", .required = true},
              {.name = "--json", .help = "Print the report as JSON"},
              {.name = "--exact", .help = "Count any other bit as a divergence"},
              {.name = "--map", .value = "FILE", .help = "Pairs of names that can't be found otherwise"},
              {.name = "--noise",
               .value = "RUN",
               .help = "A's command recorded with --jitter: a measured floor for rounding"},
              {.name = "--no-attributes", .help = "Judge values alone, not modules' settings such as eps"},
          },
      .epilogue = R"(Exit status: 0 identical or rounding, 1 diverged, 2 error, 3 inconclusive.

Examples:
  traindiff diff ref new
  traindiff diff whole@100:120 resumed --exact
  traindiff diff ref new --json > report.json)",
      .run = run_diff,
  };
}

}  // namespace traindiff
