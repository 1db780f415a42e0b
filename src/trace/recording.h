// A recording is a folder with one file for each training process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace traindiff {

// Steps from `start` up to, but without, `end`.
struct StepRange {
  int64_t start = 0;
  int64_t end = std::numeric_limits<int64_t>::max();

  bool contains(int64_t step) const { return start <= step && step < end; }
  bool operator==(const StepRange&) const = default;
};

// "START:END", where either may be left out. Throws InputError.
StepRange parse_step_range(std::string_view text);

struct Recording {
  std::string name;                          // as the user wrote it
  std::vector<std::filesystem::path> files;  // by rank, then by start time; empty if no process recorded anything
  StepRange steps;
};

// Takes "DIR" or "DIR@START:END". Throws InputError.
Recording open_recording(const std::string& argument);

// Makes `folder` ready for a new recording. Throws InputError if it holds an earlier one and `force` is not set.
// `force` removes only traindiff's own files.
void prepare_folder(const std::filesystem::path& folder, bool force);

}  // namespace traindiff
