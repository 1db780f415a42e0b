#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <future>

#include "trace/folder.h"
#include "trace/recording.h"
#include "trace/recordings.h"
#include "trace/scratch_folder.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

void prepare_folder(const fs::path& folder, bool force) { FolderClaim(folder, force).release(); }

class Folder : public ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    run = root / "run";
    prepare_folder(run, false);
  }

  void add_process(int64_t rank, int64_t started_ns = 0) const {
    FileSink sink(run, rank);
    Writer(sink, {.rank = rank, .world_size = 16, .started_ns = started_ns}).close({});
  }

  fs::path run;
};

TEST(StepRange, EitherEndMayBeLeftOut) {
  EXPECT_EQ(parse_step_range("2:5"), (StepRange{2, 5}));
  EXPECT_EQ(parse_step_range(":5"), (StepRange{0, 5}));
  EXPECT_EQ(parse_step_range("2:"), (StepRange{.start = 2}));
  EXPECT_EQ(parse_step_range(":"), StepRange{});
  for (const char* bad : {"", "5", "5:5", "5:2", "-1:4", "1:2:3", "a:b", " 1:2", "1:99999999999999999999"}) {
    EXPECT_THROW(parse_step_range(bad), InputError) << bad;
  }
}

TEST_F(Folder, AnEmptyRecordingIsStillOursAndCanBeUsedAgain) {
  EXPECT_TRUE(open_recording(run).files.empty());
  EXPECT_NO_THROW(prepare_folder(run, false));
  EXPECT_THAT([&] { open_recording(root); }, ThrowsMessage<InputError>(HasSubstr("not a traindiff recording")));
  EXPECT_THAT([&] { open_recording(root / "absent"); }, ThrowsMessage<InputError>(HasSubstr("does not exist")));
}

TEST_F(Folder, FilesComeByRankThenStartAndThoseWithoutAHeaderLast) {
  const FileSink never_written(run, 0);
  add_process(10, 1);
  add_process(2, 9);
  add_process(2, 3);
  std::vector<std::pair<int64_t, int64_t>> order;
  for (const fs::path& file : open_recording(run).files) {
    const Header header = Reader(file).header();
    order.emplace_back(header.rank, header.started_ns);
  }
  EXPECT_EQ(order, (decltype(order){{2, 3}, {2, 9}, {10, 1}, {0, 0}}));
}

TEST_F(Folder, ARangeSelectsStepsUnlessAFolderHasThatName) {
  add_process(0);
  const std::string argument = run.string() + "@1:2";
  EXPECT_EQ(open_recording(argument).steps, (StepRange{1, 2}));
  EXPECT_EQ(open_recording(argument).files.size(), 1U);
  EXPECT_THAT([&] { open_recording(run.string() + "@1"); }, ThrowsMessage<InputError>(HasSubstr("START:END")));

  prepare_folder(argument, false);
  EXPECT_EQ(open_recording(argument).steps, StepRange{});
  EXPECT_TRUE(open_recording(argument).files.empty());
  EXPECT_EQ(open_recording(argument + "@3:4").steps, (StepRange{3, 4}));
}

TEST_F(Folder, ForceRemovesOnlyOurOwnFiles) {
  add_process(0);
  fs::copy_file(open_recording(run).files.at(0), run / "renamed.traindiff");
  const std::vector<fs::path> theirs = {run / "model.pt", run / "rank0.log", run / "notes.traindiff"};
  for (const fs::path& file : theirs) std::ofstream(file) << "the user's own, and longer than a preamble";

  EXPECT_THAT([&] { prepare_folder(run, false); }, ThrowsMessage<InputError>(HasSubstr("--force")));
  EXPECT_EQ(open_recording(run).files.size(), 2U);
  prepare_folder(run, true);
  EXPECT_TRUE(open_recording(run).files.empty());
  for (const fs::path& file : theirs) EXPECT_TRUE(fs::exists(file)) << file;
  EXPECT_THAT([&] { prepare_folder(theirs[0], true); }, ThrowsMessage<InputError>(HasSubstr("cannot record into")));
}

TEST_F(Folder, SeveralMachinesCanPrepareItAtOnce) {
  for (int round = 0; round < 20; ++round) {
    for (int rank = 0; rank < 16; ++rank) add_process(rank);
    const fs::path fresh = root / std::to_string(round) / "deep";
    std::vector<std::future<void>> machines(4);
    for (auto& machine : machines) {
      machine = std::async(std::launch::async, [&] {
        prepare_folder(fresh, false);
        prepare_folder(run, true);
      });
    }
    for (auto& machine : machines) ASSERT_NO_THROW(machine.get());
    ASSERT_TRUE(open_recording(run).files.empty());
  }
}

TEST_F(Folder, AFileCanBeReadWhileItGrows) {
  FileSink sink(run, 0);
  Writer writer(sink, {});
  writer.write({.index = 0});
  writer.write({.index = 1});
  const fs::path file = open_recording(run).files.at(0);
  const ReadBack so_far = read_all(Reader(file));
  EXPECT_TRUE(so_far.steps.size() == 2 && !so_far.closing && !so_far.damage);

  Reader reader(file);
  EXPECT_EQ(reader.next().value().index, 0);
  writer.write({.index = 2});
  writer.close({});
  const ReadBack rest = read_all(std::move(reader));
  EXPECT_TRUE(rest.steps.size() == 2 && rest.closing);
}

TEST_F(Folder, AFullDiskThrowsAndLeavesRoomToCloseCleanly) {
  FileSink sink(run, 0);
  Writer writer(sink, {});
  writer.write({.index = 0});

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{.rlim_cur = 1000, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string message;
  try {
    writer.write(Inventor(1).step(1, 100));
  } catch (const std::system_error& error) {
    message = error.what();
    writer.close({Closing::Reason::recorder_failed, "full"});
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(message, HasSubstr("cannot write " + run.string()));
  const ReadBack back = read_all(Reader(open_recording(run).files.at(0)));
  EXPECT_TRUE(back.steps.size() == 1 && !back.damage);
  EXPECT_EQ(back.closing.value().detail, "full");
}

TEST_F(Folder, ASinkInAMissingFolderThrows) { EXPECT_THROW(FileSink(root / "absent", 0), std::system_error); }

}  // namespace
}  // namespace traindiff
