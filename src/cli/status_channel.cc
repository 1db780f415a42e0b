#include "cli/status_channel.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <array>
#include <climits>

namespace traindiff {

std::string StatusChannel::address() const {
  struct stat status{};
  fstat(pipe_.write_end.number(), &status);
  return fmt::format("/proc/{}/fd/{}:{}", getpid(), pipe_.write_end.number(), status.st_ino);
}

// A message is one line: the kind, a space, the detail.
void StatusChannel::drain() {
  std::array<char, PIPE_BUF> buffer{};
  for (ssize_t count = 0; (count = read(descriptor(), buffer.data(), buffer.size())) > 0;) {
    unfinished_.append(buffer.data(), static_cast<size_t>(count));
    for (size_t end = 0; (end = unfinished_.find('\n')) != std::string::npos; unfinished_.erase(0, end + 1)) {
      const size_t space = unfinished_.find(' ');
      if (space < end) first_.try_emplace(unfinished_.substr(0, space), unfinished_, space + 1, end - space - 1);
    }
  }
}

std::optional<std::string> StatusChannel::first(std::string_view kind) const {
  const auto found = first_.find(kind);
  return found == first_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace traindiff
