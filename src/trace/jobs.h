// Which of a recording's files form which job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "trace/process_file.h"
#include "trace/recording.h"

namespace traindiff {

// The processes of one world that ran together.
struct Attempt {
  int64_t world_size = 1;
  std::vector<ProcessFile> files;  // by rank; at least one, and at most one for each rank
};

// The first attempt, and one more for each time that the launcher restarted it.
using Attempts = std::vector<Attempt>;

struct JobFiles {
  std::vector<Attempts> jobs;                     // in the order in which they started
  std::vector<std::filesystem::path> unreadable;  // their header is lost; a job of their own if there is no other
  bool has_assistants = false;                    // which are left out
};

// Throws InputError unless the same `record` commands made all the jobs.
JobFiles sort_into_jobs(const Recording& recording);

}  // namespace traindiff
