// Closes a recording when SIGTERM is about to end the process.
#pragma once

namespace traindiff {

// While one lives, SIGTERM's default action first appends a closing frame to the file. A program that handles or
// ignores the signal is left alone. The handler is native because Python's would not run inside a call that hangs, and
// the process would then outlive a signal that ends an unrecorded one.
class TerminationGuard {
 public:
  explicit TerminationGuard(int descriptor);
  ~TerminationGuard();
  TerminationGuard(const TerminationGuard&) = delete;
  TerminationGuard& operator=(const TerminationGuard&) = delete;

 private:
  int slot_ = -1;
};

}  // namespace traindiff
