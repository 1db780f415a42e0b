#include "trace/folder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "trace/file_names.h"
#include "trace/journals.h"
#include "trace/kept_files.h"
#include "trace/process_file.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kMarkerMode = 0666;  // less the umask

// The marker's bytes that are locked. The file itself stays empty.
constexpr off_t kTurn = 0;      // by one caller at a time, while it looks at the folder and clears it
constexpr off_t kPresence = 1;  // by all who record

[[noreturn]] void refuse_folder(const fs::path& folder, const std::error_code& error) {
  throw InputError(fmt::format("cannot record into {}: {}. Choose a folder that you can write to.", folder.string(),
                               error.message()));
}

// On a file system with no locks this does nothing, and nobody else seems to be present.
void lock(int marker, off_t byte, short type) {
  struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  while (fcntl(marker, F_OFD_SETLKW, &range) != 0 && errno == EINTR) {
  }
}

bool others_are_present(int marker) {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kPresence, .l_len = 1};
  return fcntl(marker, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

int open_marker(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
    refuse_folder(folder, error ? error : std::make_error_code(std::errc::not_a_directory));
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0) refuse_folder(folder, {errno, std::generic_category()});
  const fs::path path = folder / kMarkerName;
  int marker = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kMarkerMode);
  // It may be another user's.
  if (marker < 0 && errno == EACCES) marker = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (marker < 0) refuse_folder(folder, {errno, std::generic_category()});
  return marker;
}

std::vector<ProcessFile> read_headers(const std::vector<fs::path>& paths) {
  std::vector<ProcessFile> files;
  for (const fs::path& path : paths) {
    try {
      files.push_back(read_process_file(path));
    } catch (const InputError&) {
      // What can't be read can still be replaced.
      files.push_back({.path = path});
    }
  }
  return files;
}

// A child of multiprocessing may learn that it is one only later.
bool may_be_a_rank(const ProcessFile& file) {
  return !file.has_header || file.possible_size > 1 || file.launch.starts_with("spawned");
}

// Ranks that never wait for each other can finish before the caller starts. A launch's hash may be that of an earlier
// run too, but such a run would have left a file of the caller's own rank.
std::vector<ProcessFile> not_of_this_launch(std::vector<ProcessFile> files, const Launcher& caller) {
  const int64_t size = std::max(caller.world_size, caller.tasks);
  const auto same_launch = [&](const ProcessFile& file) {
    return !caller.launch.empty() && file.launch == caller.launch && file.possible_size == size;
  };
  const auto took_callers_place = [&](const ProcessFile& file) {
    return same_launch(file) && file.rank == caller.rank && file.restart >= caller.restart;
  };
  if (std::ranges::none_of(files, took_callers_place)) std::erase_if(files, same_launch);
  return files;
}

// A rank that records into one folder twice may find the others still there.
std::vector<ProcessFile> callers_own(std::vector<ProcessFile> files, const Launcher& caller,
                                     const std::string& invocation) {
  std::erase_if(files, [&](const ProcessFile& file) {
    return invocation.empty() || file.invocation != invocation || file.restart != caller.restart ||
           (caller.world_size > 1 && file.rank != caller.rank);
  });
  return files;
}

void remove_earlier(const fs::path& folder, const std::vector<ProcessFile>& files, bool all_kept, bool force) {
  std::vector<fs::path> earlier;
  std::set<int64_t> ranks;
  for (const ProcessFile& file : files) {
    earlier.push_back(file.path);
    ranks.insert(file.rank);
  }
  for (const KeptFile& file : kept_files(folder)) {
    if (all_kept || ranks.contains(file.rank)) earlier.push_back(file.path);
  }
  if (earlier.empty()) return;
  if (!force) {
    throw InputError(fmt::format("{} already holds a recording. Choose another folder, or replace it with --force.",
                                 folder.string()));
  }
  for (const fs::path& file : earlier) {
    std::error_code error;
    fs::remove(file, error);
    if (error) refuse_folder(folder, error);
  }
  // This fails, as it should, if the user has files there too.
  if (all_kept) rmdir((folder / kKeptFolder).c_str());
}

}  // namespace

FolderClaim::FolderClaim(const fs::path& folder, bool force, const Launcher& caller, const std::string& invocation)
    : marker_(open_marker(folder)), owner_(getpid()) {
  try {
    lock(marker_, kTurn, F_WRLCK);
    const std::vector<ProcessFile> files = read_headers(process_files_in(folder));
    const bool shared = others_are_present(marker_) && (files.empty() || std::ranges::any_of(files, may_be_a_rank));
    const std::vector<ProcessFile> strangers = not_of_this_launch(files, caller);
    const std::vector<ProcessFile> earlier = shared ? callers_own(files, caller, invocation) : strangers;
    const std::vector<ProcessFile> journals = read_headers(journal_files_in(folder));
    std::vector<ProcessFile> doomed =
        shared ? callers_own(journals, caller, invocation) : not_of_this_launch(journals, caller);
    // A command that failed before it trained has left nothing that is worth a refusal.
    const bool only_journals = earlier.empty() && kept_files(folder).empty();
    doomed.insert(doomed.end(), earlier.begin(), earlier.end());
    remove_earlier(folder, doomed, !shared && earlier.size() == files.size(), force || only_journals);
    joined_ = earlier.size() < strangers.size();
    lock(marker_, kPresence, F_RDLCK);
    lock(marker_, kTurn, F_UNLCK);
  } catch (...) {
    release();
    throw;
  }
}

bool is_claimed(const fs::path& folder) {
  const int marker = open((folder / kMarkerName).c_str(), O_RDONLY | O_CLOEXEC);
  if (marker < 0) return false;
  const bool present = others_are_present(marker);
  close(marker);
  return present;
}

void FolderClaim::release() {
  if (marker_ < 0) return;
  // Closing is not enough while a forked child, such as a data loader's worker, has the file open too.
  if (owner_ == getpid()) {
    for (const off_t byte : {kPresence, kTurn}) lock(marker_, byte, F_UNLCK);
  }
  close(std::exchange(marker_, -1));
}

}  // namespace traindiff
