#include "formats/checkpoints/file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <list>

#include "formats/limits.h"
#include "trace/reader.h"

namespace traindiff::checkpoints {
namespace {

namespace fs = std::filesystem;

constexpr size_t kCursorBuffer = 1U << 14U;
// A distributed checkpoint can have more files than a process may hold open.
constexpr size_t kMostOpenFiles = 128;

struct OpenFile {
  const File* owner;
  int descriptor;
};

// The most recently used first.
std::list<OpenFile>& open_files() {
  static std::list<OpenFile> files;
  return files;
}

int descriptor_of(const File& file) {
  std::list<OpenFile>& files = open_files();
  if (const auto known = std::ranges::find(files, &file, &OpenFile::owner); known != files.end()) {
    files.splice(files.begin(), files, known);
    return known->descriptor;
  }
  if (files.size() == kMostOpenFiles) {
    close(files.back().descriptor);
    files.pop_back();
  }
  const int descriptor = open(file.name().c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw InputError(fmt::format("cannot open {}: {}.", file.name(), strerror(errno)));
  files.push_front({&file, descriptor});
  return descriptor;
}

}  // namespace

File::File(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  size_ = static_cast<int64_t>(fs::file_size(path_, error));
  if (error) throw InputError(fmt::format("cannot open {}: {}. Check that it was copied.", name(), error.message()));
}

std::shared_ptr<File> File::scratch_for(const File& of) {
  std::shared_ptr<File> file(new File());
  file->path_ = of.path_;
  std::string name = fs::temp_directory_path() / "traindiff-XXXXXX";
  file->scratch_ = mkostemp(name.data(), O_CLOEXEC);
  if (file->scratch_ < 0)
    throw InputError(fmt::format("cannot unpack {} to {}: {}. Set TMPDIR.", of.name(), name, strerror(errno)));
  unlink(name.c_str());
  return file;
}

File::~File() {
  if (scratch_ >= 0) close(scratch_);
  open_files().remove_if([this](const OpenFile& each) { return each.owner == this && (close(each.descriptor), true); });
}

void File::read(int64_t at, char* out, size_t count) const {
  const int descriptor = scratch_ >= 0 ? scratch_ : descriptor_of(*this);
  while (count > 0) {
    const ssize_t got = pread(descriptor, out, count, at);
    if (got == 0) refuse_as_cut();
    if (got < 0 && errno != EINTR) throw InputError(fmt::format("cannot read {}: {}.", name(), strerror(errno)));
    if (got < 0) continue;
    at += got;
    out += got;
    count -= got;
  }
}

std::string File::start(size_t count) const {
  std::string bytes(std::min<size_t>(count, size_), '\0');
  read(0, bytes.data(), bytes.size());
  return bytes;
}

void File::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(scratch_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw InputError(fmt::format("cannot unpack {}: {}. Set TMPDIR.", name(), strerror(errno)));
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void File::refuse(std::string_view what) const { throw InputError(fmt::format("{} is damaged: {}.", name(), what)); }

void File::refuse_as_cut() const {
  throw InputError(fmt::format("{} is cut off: it ends before its data does. Copy or save it again.", name()));
}

Extent Extent::part(int64_t from, int64_t count) const {
  if (from < 0 || count < 0 || from > size || count > size - from) file->refuse_as_cut();
  return {file, at + from, count};
}

std::string Extent::text() const {
  if (static_cast<size_t>(size) > kLargestText)
    throw InputError(fmt::format("{} has an index over the limit of {} MiB.", file->name(), kLargestText >> 20U));
  std::string bytes(size, '\0');
  file->read(at, bytes.data(), bytes.size());
  return bytes;
}

Extent whole(std::shared_ptr<const File> file) {
  const int64_t size = file->size();
  return {std::move(file), 0, size};
}

std::string_view Cursor::peek(size_t count) {
  count = std::min<size_t>(count, left());
  if (position_ + static_cast<int64_t>(count) > buffer_at_ + std::ssize(buffer_)) {
    buffer_.resize(std::min<size_t>(std::max(count, kCursorBuffer), left()));
    buffer_at_ = position_;
    file().read(extent_.at + position_, buffer_.data(), buffer_.size());
  }
  return std::string_view(buffer_).substr(position_ - buffer_at_, count);
}

std::string_view Cursor::take(size_t count) {
  if (count > static_cast<size_t>(left())) file().refuse_as_cut();
  const std::string_view bytes = peek(count);
  position_ += static_cast<int64_t>(count);
  return bytes;
}

Extent Cursor::skip(int64_t count) {
  Extent skipped = extent_.part(position_, count);
  position_ += count;
  return skipped;
}

}  // namespace traindiff::checkpoints
