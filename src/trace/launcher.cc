#include "trace/launcher.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>

#include "trace/bounds.h"
#include "trace/file_names.h"

namespace traindiff {
namespace {

// From the innermost launcher outwards: `srun torchrun` and `mpirun` in an allocation leave Slurm's variables set.
constexpr std::array<std::pair<const char*, const char*>, 7> kRankAndSize = {{
    {"RANK", "WORLD_SIZE"},
    {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"},
    {"RANK_ID", "MS_WORKER_NUM"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
}};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::optional<int64_t> count_in(const char* name) {
  const std::string_view text = variable(name);
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0 || count > kMaxWorldSize)
    return std::nullopt;
  return count;
}

std::string hashed(std::string_view text) { return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0)); }

// MASTER_ADDR is left out, since an address can be found again from its hash.
std::string launch_hash() {
  std::string ids;
  for (const char* name :
       {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "MS_SCHED_PORT"}) {
    if (const std::string_view id = variable(name); !id.empty() && id != "none") ids += fmt::format("{}={} ", name, id);
  }
  // The port comes last because it may change at a restart, and because scripts set it for themselves.
  return hashed(ids.empty() ? variable("MASTER_PORT") : ids);
}

// The file is <a temporary folder of the agent's>/attempt_<N>/<local rank>/error.json.
std::string agent_hash() {
  const std::filesystem::path attempt =
      std::filesystem::path(variable("TORCHELASTIC_ERROR_FILE")).parent_path().parent_path();
  return attempt.filename().string().starts_with("attempt_") ? hashed(attempt.parent_path().filename().string()) : "";
}

// A batch script is task 0 of its allocation, and so is the shell of `srun --pty`, but no other task runs with them.
bool may_be_alone(std::string_view size_variable) {
  return size_variable == "SLURM_NTASKS" || !variable("SLURM_PTY_PORT").empty();
}

}  // namespace

Launcher find_launcher() {
  for (const auto& [rank_variable, size_variable] : kRankAndSize) {
    const std::optional<int64_t> rank = count_in(rank_variable);
    const std::optional<int64_t> size = count_in(size_variable);
    if (!rank || !size || *rank >= *size) continue;
    Launcher launcher{.rank = *rank,
                      .world_size = *size,
                      .restart = count_in("TORCHELASTIC_RESTART_COUNT").value_or(0),
                      .launch = launch_hash(),
                      .agent = agent_hash()};
    if (*rank == 0 && *size > 1 && std::string_view(rank_variable) == "SLURM_PROCID" && may_be_alone(size_variable)) {
      launcher.tasks = std::exchange(launcher.world_size, 1);
    }
    return launcher;
  }
  return {};
}

std::string fresh_id() { return fmt::format("{:016x}", fresh_nonce()); }

}  // namespace traindiff
