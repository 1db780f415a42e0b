// Makes a folder ready to be recorded into, while other machines of the same job may be doing so, or writing there.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "trace/launcher.h"

namespace traindiff {

// Tells those who come later that the folder is in use. It is a lock on the marker file: unlike a file's age or its
// closing frame, that tells a live job from a killed one, and it holds while a launcher restarts its workers.
class FolderClaim {
 public:
  // Throws InputError if the folder holds an earlier recording and `force` is not set. `force` removes only traindiff's
  // own files, and none of a job that the caller may be part of. `invocation` is the id in the caller's own files.
  FolderClaim(const std::filesystem::path& folder, bool force, const Launcher& caller = {},
              const std::string& invocation = "");
  ~FolderClaim() { release(); }
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;

  // Whether files were left in place only because another claim was held.
  bool joined() const { return joined_; }
  void release();

 private:
  int marker_ = -1;
  pid_t owner_;  // a forked child shares the lock, but it is not its to give up
  bool joined_ = false;
};

// Whether some process is recording into it.
bool is_claimed(const std::filesystem::path& folder);

}  // namespace traindiff
