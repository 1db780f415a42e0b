// The ranks of one world, read in lockstep.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "align/run.h"
#include "trace/recording.h"

namespace traindiff {

// Neighbouring ranks are replicas or share layers, and have many tensors in common. So one thread reads several in a
// row: up to as many as a machine has.
inline constexpr size_t kMostNeighbours = 8;

struct RankStep {
  int64_t rank = 0;
  Step step;
};

class Job {
 public:
  // `runs` are by rank, and not empty.
  Job(std::vector<Run> runs, int64_t world_size, std::vector<std::string> remarks, bool restarted)
      : runs_(std::move(runs)), world_size_(world_size), remarks_(std::move(remarks)), restarted_(restarted) {}

  // The next chosen step of every rank that was recorded, by rank; nothing once any of them has ended.
  std::optional<std::vector<RankStep>> next();
  // The same of those that have one, for as long as any has.
  std::vector<RankStep> next_of_any();
  // Reads every rank to the end of the range.
  void drain();

  // The header of a Slurm job's rank 0 may say 1.
  int64_t world_size() const { return world_size_; }
  // Those with no readable file.
  std::vector<int64_t> missing_ranks() const;
  // How many next() gave, or would have given, once drained.
  int64_t steps() const;
  // One for each recorded rank.
  const std::vector<Run>& runs() const { return runs_; }
  std::vector<Run>& runs() { return runs_; }
  // Whole sentences for a report's notes.
  std::vector<std::string> remarks() const { return remarks_; }
  bool restarted() const { return restarted_; }

 private:
  static constexpr size_t kLikelyEvents = 1000;  // in a rank's first step

  std::vector<Run> runs_;
  int64_t world_size_;
  std::vector<std::string> remarks_;
  bool restarted_;
  bool ended_ = false;
  size_t events_ = runs_.size() * kLikelyEvents;  // in the last step
};

// In the order in which they started. Throws InputError for ranks of different jobs.
std::vector<Job> open_jobs(const Recording& recording);

}  // namespace traindiff
