#include "align/job.h"

#include <algorithm>
#include <map>

namespace traindiff {

std::optional<std::vector<RankStep>> Job::next() {
  std::vector<RankStep> steps;
  for (Run& run : runs_) {
    std::optional<Step> step = ended_ ? std::nullopt : run.next();
    ended_ = !step;
    if (!step) return std::nullopt;
    steps.push_back({run.header().rank, std::move(*step)});
  }
  return steps;
}

void Job::drain() {
  for (Run& run : runs_) run.drain();
}

int64_t Job::world_size() const { return std::max<int64_t>(runs_.front().header().world_size, 1); }

std::vector<int64_t> Job::missing_ranks() const {
  std::vector<int64_t> missing;
  auto run = runs_.begin();
  for (int64_t rank = 0; rank < world_size(); ++rank) {
    if (run != runs_.end() && run->header().rank == rank) {
      ++run;
    } else {
      missing.push_back(rank);
    }
  }
  return missing;
}

int64_t Job::steps() const { return std::ranges::min_element(runs_, {}, &Run::steps)->steps(); }

std::vector<Job> open_jobs(const Recording& recording) {
  std::vector<std::vector<Run>> worlds;
  std::map<std::pair<int64_t, int64_t>, size_t> seen;     // by world size and rank
  std::map<std::pair<int64_t, size_t>, size_t> world_of;  // by world size and turn
  for (const std::filesystem::path& file : recording.files) {
    Run run(file, recording.steps);
    const int64_t size = run.header().world_size;
    const auto [world, added] = world_of.try_emplace({size, seen[{size, run.header().rank}]++}, worlds.size());
    if (added) worlds.emplace_back();
    worlds[world->second].push_back(std::move(run));
  }
  std::ranges::stable_sort(worlds, {}, [](const auto& runs) { return runs.front().header().started_ns; });
  std::vector<Job> jobs;
  for (std::vector<Run>& runs : worlds) jobs.emplace_back(std::move(runs));
  return jobs;
}

}  // namespace traindiff
