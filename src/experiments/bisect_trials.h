// What both of bisect's searches need: a reference that repeats, and the test of whether a trial parts from it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/bisect.h"

namespace traindiff::experiments {

class Trials {
 public:
  Trials(Runner& runner, const BisectOptions& options) : runner_(runner), options_(options) {}

  RunRequest request(Side side, const std::string& command, const std::vector<Override>& overrides) const;
  // Throws InputError if the command fails.
  RunResult run(Side side, const std::string& command, const std::string& description,
                const std::vector<Override>& overrides = {});
  Report compare(const RunResult& a, const RunResult& b);

  // Of two runs of the reference. Gives the final report if they don't agree.
  std::optional<Report> check_repetition(const RunResult& first, const RunResult& second);

  // Decides from the first comparison whether to look for a fault or for any other bit. False if there is neither.
  bool has_difference_to_bisect(Report& first);
  bool shows_difference(const Report& report) const;

  // Where the bits of two runs first differ.
  Finding first_difference(const RunResult& a, const RunResult& b);

  // Puts the results before the report's findings, or among its notes if only rounding was at stake.
  Report conclude(Report report, std::vector<Finding> results) const;

 private:
  Runner& runner_;
  const BisectOptions& options_;
  bool repeats_exactly_ = false;
  bool counts_rounding_ = false;
};

// `finding`, at the step, phase, module and ranks of `seen`.
Finding placed_at(const Finding& seen, Finding finding);

}  // namespace traindiff::experiments
