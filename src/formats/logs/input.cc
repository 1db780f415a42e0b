#include "formats/logs/input.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "formats/limits.h"
#include "trace/progress.h"
#include "trace/reader.h"

namespace traindiff::logs {
namespace {

constexpr size_t kStartBytes = 4096;
constexpr unsigned kGzipBuffer = 1U << 16U;

}  // namespace

Input::Input(const std::string& path, std::string name) : name_(std::move(name)), start_(kStartBytes, '\0') {
  const int descriptor = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw InputError(fmt::format("cannot open {}: {}. Check the path.", name_, strerror(errno)));
  if (struct stat status{}; fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) file_size_ = status.st_size;
  file_ = gzdopen(descriptor, "rb");
  if (file_ == nullptr) throw std::bad_alloc();
  gzbuffer(file_, kGzipBuffer);
  try {
    start_.resize(read_file(start_.data(), start_.size()));
  } catch (const InputError&) {
    gzclose(file_);
    throw;
  }
}

Input::~Input() { gzclose(file_); }

size_t Input::read(char* out, size_t size) {
  const size_t held = start_.copy(out, size, start_given_);
  start_given_ += held;
  return held == size ? held : held + read_file(out + held, size - held);
}

size_t Input::read_file(char* out, size_t size) {
  const size_t count = gzfread(out, 1, size, file_);
  int code = Z_OK;
  gzerror(file_, &code);
  if (code == Z_ERRNO) throw InputError(fmt::format("cannot read {}: {}.", name_, strerror(errno)));
  if (code != Z_OK) {
    throw InputError(fmt::format("{} is a gzip file that is {}. To use what is left of it, pipe `zcat` into `-`.",
                                 name_, code == Z_BUF_ERROR ? "cut off" : "damaged"));
  }
  unpacked_ += static_cast<int64_t>(count);
  const int64_t packed = gzdirect(file_) != 0 ? unpacked_ : gzoffset(file_);
  // A pipe has no offset.
  if (packed > 0 ? is_bomb(packed, unpacked_) : unpacked_ > kMostUnpackedFromPipe) {
    throw InputError(
        fmt::format("{} unpacks to more than the limit of {} times its size, or {} GiB from a pipe. If it is a real "
                    "log, unpack it.",
                    name_, kLargestPackingRatio, kMostUnpackedFromPipe >> 30));
  }
  if (packed > 0 && file_size_ > 0) share_read_ = static_cast<double>(packed) / static_cast<double>(file_size_);
  tell_progress("reading " + name_, std::max<int64_t>(packed, 0), file_size_);
  return count;
}

}  // namespace traindiff::logs
