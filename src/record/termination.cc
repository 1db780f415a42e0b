#include "record/termination.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string>

#include "trace/writer.h"

namespace traindiff {
namespace {

struct OpenFile {
  std::atomic<pid_t> owner = 0;  // a forked child inherits the handler, but the file is not its to close
  std::atomic<int> descriptor = -1;
};

// Recordings nest only as deep as `with traindiff.record(...)` blocks do.
std::array<OpenFile, 8> open_files;

// Never freed: the signal can come while the process is exiting.
const std::string* frame = nullptr;

void close_and_die(int signal) {
  for (const OpenFile& file : open_files) {
    if (file.owner != getpid()) continue;
    [[maybe_unused]] const ssize_t written = write(file.descriptor, frame->data(), frame->size());
  }
  // SA_RESETHAND has put the default action back; the signal is delivered when this handler returns.
  (void)raise(signal);
}

void install_handler() {
  if (frame == nullptr) frame = new std::string(closing_frame({Closing::Reason::interrupted, "SIGTERM"}));
  struct sigaction action{};
  if (sigaction(SIGTERM, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  // The first process of a container is immune to the default action, and would go on with a closed recording.
  if (getpid() == 1) return;
  action.sa_handler = close_and_die;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  sigemptyset(&action.sa_mask);
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

TerminationGuard::TerminationGuard(int descriptor) {
  install_handler();
  for (size_t slot = 0; slot < open_files.size(); ++slot) {
    if (open_files[slot].owner == getpid()) continue;
    open_files[slot].descriptor = descriptor;
    open_files[slot].owner = getpid();
    slot_ = static_cast<int>(slot);
    return;
  }
}

TerminationGuard::~TerminationGuard() {
  if (slot_ >= 0) open_files[slot_].owner = 0;
}

}  // namespace traindiff
