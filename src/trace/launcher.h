// What a launcher's environment variables say about this process.
#pragma once

#include <cstdint>
#include <string>

namespace traindiff {

struct Launcher {
  int64_t rank = 0;
  int64_t world_size = 1;
  // How many tasks Slurm has room for, if this one is either their rank 0 or alone. Only other ranks' files can tell.
  int64_t tasks = 0;
  int64_t restart = 0;  // how often this machine's agent has restarted its workers
  // A hash that all ranks and attempts share, and often a later run of the same command too. Empty with no launcher.
  std::string launch;
  std::string agent;  // a hash that only the workers of one torchrun share; empty with another launcher
};

Launcher find_launcher();

// 16 hex digits that no other process has. It draws from no generator that the training uses.
std::string fresh_id();

}  // namespace traindiff
