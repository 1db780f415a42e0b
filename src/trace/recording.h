// A recording is a folder with one file for each training process, or with a subfolder of them for each machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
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
  std::vector<std::filesystem::path> folders;  // that may hold its journals; none if one process's file was named
};

// Takes "PATH" or "PATH@START:END". Throws InputError.
std::pair<std::filesystem::path, StepRange> path_and_steps(const std::string& argument);

// Whether open_recording() would find one there.
bool is_recording(const std::filesystem::path& path);

// Takes "DIR" or "DIR@START:END". Throws InputError.
Recording open_recording(const std::string& argument);

}  // namespace traindiff
