#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "trace/folder.h"
#include "trace/reader.h"
#include "trace/recording.h"
#include "trace/scratch_folder.h"
#include "trace/writer.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

class SharedFolder : public ScratchFolder {
 protected:
  static Launcher task(int64_t rank, int64_t restart = 0) {
    return {.rank = rank, .world_size = 2, .restart = restart, .launch = "launch"};
  }

  void write(const Launcher& who, const std::string& invocation = "node") const {
    FileSink sink(root, who.rank);
    const Attributes ids = {{"launch", who.launch}, {"restart", who.restart}, {"invocation", invocation}};
    Writer(sink, {.rank = who.rank, .world_size = who.world_size, .attributes = ids}).write({});
    fs::create_directories(root / "kept");
    std::ofstream(kept(who.rank)) << "values";
  }

  fs::path kept(int64_t rank) const {
    return root / "kept" / ("rank" + std::to_string(rank) + "-step0-weights-0.safetensors");
  }
  size_t files() const { return open_recording(root).files.size(); }
  void expect_refusal(const Launcher& caller = {}, const std::string& invocation = "") const {
    EXPECT_THAT([&] { FolderClaim(root, false, caller, invocation); }, ThrowsMessage<InputError>(HasSubstr("--force")));
  }
};

TEST_F(SharedFolder, ALateMachineJoinsALiveJobAndRemovesNothing) {
  const FolderClaim first(root, false);
  write(task(0));
  for (const bool force : {false, true}) EXPECT_TRUE(FolderClaim(root, force).joined());
  EXPECT_EQ(files(), 1U);
  EXPECT_TRUE(fs::exists(kept(0)));
}

TEST_F(SharedFolder, AKilledJobIsAnEarlierRecording) {
  const pid_t child = fork();
  if (child == 0) {
    const FolderClaim claim(root, false);
    write(task(0));
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  expect_refusal();
  const FolderClaim claim(root, true);
  EXPECT_EQ(files(), 0U);
  EXPECT_FALSE(fs::exists(root / "kept"));
}

TEST_F(SharedFolder, ASingleProcessIsNotJoined) {
  const FolderClaim first(root, false);
  write({.launch = "one task"});
  expect_refusal();
}

TEST_F(SharedFolder, ATaskMayStartAfterTheOthersHaveEndedButNotTwice) {
  write(task(0));
  FolderClaim(root, true, task(1)).release();
  write(task(1));
  FolderClaim(root, true, task(1, 1)).release();
  EXPECT_EQ(files(), 2U);

  expect_refusal(task(1));
  expect_refusal({.rank = 2, .world_size = 3, .launch = "launch"});
  FolderClaim(root, true, task(1)).release();
  EXPECT_EQ(files(), 0U);
}

TEST_F(SharedFolder, ARankThatRecordsAgainReplacesOnlyItsOwnFiles) {
  const FolderClaim slower(root, false, task(1), "node");
  write(task(0));
  write(task(1));
  expect_refusal(task(0), "node");
  const FolderClaim again(root, true, task(0), "node");
  EXPECT_EQ(Reader(open_recording(root).files.front()).header().rank, 1);
  EXPECT_TRUE(!fs::exists(kept(0)) && fs::exists(kept(1)));
}

// The rank, the world size, and the tasks that there may be.
std::vector<int64_t> place_given(const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  const Launcher launcher = find_launcher();
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  return {launcher.rank, launcher.world_size, launcher.tasks};
}

TEST(Launcher, TheInnermostOneNamesTheRank) {
  using testing::ElementsAre;
  EXPECT_THAT(place_given({{"RANK", "3"}, {"WORLD_SIZE", "8"}, {"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}}),
              ElementsAre(3, 8, 0));
  EXPECT_THAT(place_given({{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "4"}}), ElementsAre(0, 4, 0));
  EXPECT_THAT(place_given({{"PMI_RANK", "2"}, {"PMI_SIZE", "4"}}), ElementsAre(2, 4, 0));
  EXPECT_THAT(place_given({{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "4"}}), ElementsAre(1, 4, 0));
  EXPECT_THAT(place_given({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}), ElementsAre(0, 1, 4));
  EXPECT_THAT(place_given({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}, {"SLURM_STEP_NUM_TASKS", "2"}}),
              ElementsAre(0, 2, 0));
  for (const char* rank : {"2", "-1", "one", "99999999999999999999"}) {
    EXPECT_THAT(place_given({{"RANK", rank}, {"WORLD_SIZE", "2"}}), ElementsAre(0, 1, 0)) << rank;
  }
  EXPECT_THAT(place_given({{"RANK", "8"}}), ElementsAre(0, 1, 0));
}

}  // namespace
}  // namespace traindiff
