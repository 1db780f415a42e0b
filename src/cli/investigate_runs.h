// Records the two commands under investigation, as often and in as many ways as it takes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "diagnose/report.h"
#include "trace/recording.h"

namespace traindiff {

// What a run takes from the reference.
struct Pins {
  bool weights = false;
  bool batches = false;
  bool masks = false;
  bool reload = false;  // the weights at every step

  bool operator==(const Pins&) const = default;
};

// "a's weights and batches"
std::string describe(const Pins& pins);

struct Trial {
  Side side = Side::a;
  Pins pins;
  bool jitter = false;
  std::optional<std::string> operators_of;  // a module
  std::optional<int64_t> steps;             // if fewer than usual will do
};

class Runs {
 public:
  Runs(std::string command_a, std::string command_b, std::filesystem::path folder, int64_t steps);

  // The first run of A, which keeps the values that pins are taken from. Throws InputError.
  Recording record_reference();

  // Throws InputError if the command fails or the pins don't fit.
  Recording record(const Trial& trial);

  // As it can follow `traindiff record --`.
  std::string command_of(Side side) const;

 private:
  Recording record(const Trial& trial, bool keep);

  std::string command_a_;
  std::string command_b_;
  std::filesystem::path folder_;
  int64_t steps_;
  int64_t count_ = 0;
  std::filesystem::path reference_;
};

}  // namespace traindiff
