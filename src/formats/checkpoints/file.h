// Bytes on disk, read where they lie. Nothing is mapped, so a checkpoint's size costs no memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace traindiff::checkpoints {

// Every error is an InputError that names the file.
class File {
 public:
  explicit File(std::filesystem::path path);
  // An empty temporary one, for what has to be unpacked from `of`.
  static std::shared_ptr<File> scratch_for(const File& of);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  std::string name() const { return path_.string(); }
  int64_t size() const { return size_; }
  void read(int64_t at, char* out, size_t count) const;
  // Up to `count`.
  std::string start(size_t count) const;
  void append(std::string_view bytes);

  // "NAME is damaged: WHAT."
  [[noreturn]] void refuse(std::string_view what) const;
  [[noreturn]] void refuse_as_cut() const;

 private:
  File() = default;

  std::filesystem::path path_;
  int64_t size_ = 0;
  int scratch_ = -1;
};

struct Extent {
  std::shared_ptr<const File> file;
  int64_t at = 0;
  int64_t size = 0;

  // Refuses the file if that is not inside this one.
  Extent part(int64_t from, int64_t count) const;
  std::string text() const;
};
Extent whole(std::shared_ptr<const File> file);

// Reads an extent from its start, through a buffer.
class Cursor {
 public:
  explicit Cursor(Extent extent) : extent_(std::move(extent)) {}

  int64_t position() const { return position_; }
  int64_t left() const { return extent_.size - position_; }
  const File& file() const { return *extent_.file; }

  // Up to `count` bytes, which last until the next call.
  std::string_view peek(size_t count);
  std::string_view take(size_t count);
  Extent skip(int64_t count);

  template <typename Integer>
  Integer little_endian() {
    Integer value = 0;
    take(sizeof(value)).copy(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

 private:
  Extent extent_;
  int64_t position_ = 0;
  std::string buffer_;
  int64_t buffer_at_ = 0;
};

}  // namespace traindiff::checkpoints
