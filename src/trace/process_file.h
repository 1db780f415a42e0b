// One process's file, and what its header says about the job that it belongs to. docs/format.md lists the attributes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace traindiff {

// The ids are empty, and so all alike, in a recording that was made before there were any.
struct ProcessFile {
  std::filesystem::path path;
  bool has_header = false;  // if not, nothing else is known
  bool is_worker = false;   // another process started it, and it joined no group
  int64_t rank = 0;
  int64_t world_size = 1;
  int64_t possible_size = 1;  // larger than world_size for a Slurm task that can't tell whether it is alone
  int64_t started_ns = 0;
  int64_t restart = 0;
  std::string invocation;
  std::string agent;
  std::string job;
  std::string launch;
  std::string script;
};

// Throws InputError.
ProcessFile read_process_file(const std::filesystem::path& path);

// Whether it is a worker that only ran a model, as those of a pool do to evaluate it. Throws InputError.
bool only_assists(const ProcessFile& file);

// In no order, and not those of subfolders. Throws InputError.
std::vector<std::filesystem::path> process_files_in(const std::filesystem::path& folder);

}  // namespace traindiff
