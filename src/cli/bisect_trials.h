// Runs the user's commands for `bisect`, each time with some differences taken back.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/command.h"
#include "diagnose/report.h"
#include "environment/variables.h"
#include "trace/environment_log.h"
#include "trace/recording.h"

namespace traindiff {

// One line of the plan that python/hook/_traindiff_experiment.py carries out.
struct Change {
  std::string kind;  // set, unset, import, setting or off
  std::string name;
  std::string value;
};

struct Observed {
  Recording recording;
  Environment environment;                // of its first rank, at its end
  environment::VariableValues variables;  // all of them: never to be written down
  std::set<std::string> features;
};

class Trials {
 public:
  struct Options {
    std::filesystem::path folder;
    int64_t steps = 0;
    bool exact = false;
    Arguments pins;  // --pin and --seed, if they were given
  };
  explicit Trials(Options options) : options_(std::move(options)) {}

  // `flag` is the one that gave the command. Throws InputError if the command fails.
  Observed run(const std::string& command, const char* flag, const std::string& label,
               const std::vector<Change>& plan = {});

  // Runs the reference again. Gives the final report if it does not repeat; else `compare` then knows what to expect.
  std::optional<Report> check_repetition(const std::string& command, const char* flag, const Observed& first);
  const environment::VariableValues& second_variables() const { return second_variables_; }

  Report compare(const Observed& a, const Observed& b) const;

  // Decides from the first comparison whether to look for a fault or for any other bit. False if there is neither.
  bool choose_target(Report& first);
  bool shows_target(const Report& report) const;
  bool is_exact() const { return options_.exact; }

  // The first place at which two runs part, in the sense that was chosen.
  Finding parting(const Observed& a, const Observed& b) const;

  // Puts the results before the report's findings, or among its notes if only rounding was at stake.
  Report conclude(Report report, std::vector<Finding> results) const;

 private:
  Options options_;
  int64_t count_ = 0;
  bool repeats_exactly_ = false;
  bool seeks_bits_ = false;
  environment::VariableValues second_variables_;
};

}  // namespace traindiff
