// Makes one step of all a job's ranks' steps, as if one process had run it. docs/parallel.md tells how.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "align/job.h"
#include "align/name_map.h"
#include "align/ranks/ranks.h"

namespace traindiff::ranks {

struct Joined {
  Step step;
  std::unique_ptr<Ranks> ranks;  // null for a step that is as one process recorded it
};

// One for each run, since it keeps what the first steps showed of the layout.
class Joiner {
 public:
  Joiner(int64_t world_size, RankList missing);
  Joiner(const Joiner&) = delete;
  Joiner& operator=(const Joiner&) = delete;
  ~Joiner();

  Joined join(std::vector<RankStep> steps);

  // Each run helps to read the other. If both are single processes, their steps stay as they are.
  friend std::pair<Joined, Joined> join(Joiner& a, std::vector<RankStep> steps_a, Joiner& b,
                                        std::vector<RankStep> steps_b, const NameMap& map);

 private:
  struct Layout;
  std::unique_ptr<Layout> layout_;
};

std::pair<Joined, Joined> join(Joiner& a, std::vector<RankStep> steps_a, Joiner& b, std::vector<RankStep> steps_b,
                               const NameMap& map);

}  // namespace traindiff::ranks
