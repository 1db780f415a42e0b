#include "formats/checkpoints/zip.h"

#include <fmt/core.h>
#include <unzip.h>

#include <algorithm>
#include <array>
#include <optional>

#include "formats/limits.h"
#include "trace/progress.h"
#include "trace/reader.h"

namespace traindiff::checkpoints {

// minizip reads its directory a byte at a time, so it gets a buffer.
struct Zip::Stream {
  Extent bytes;
  int64_t position = 0;
  std::optional<Cursor> cursor;
  int64_t cursor_at = 0;
  unzFile handle = nullptr;

  ~Stream() {
    if (handle != nullptr) unzClose(handle);
  }

  static uLong read(voidpf self, voidpf /*stream*/, void* out, uLong size) {
    Stream& stream = *static_cast<Stream*>(self);
    if (stream.position < 0 || stream.position >= stream.bytes.size) return 0;
    try {
      if (!stream.cursor || stream.cursor_at + stream.cursor->position() != stream.position) {
        stream.cursor.emplace(stream.bytes.part(stream.position, stream.bytes.size - stream.position));
        stream.cursor_at = stream.position;
      }
      const std::string_view got = stream.cursor->take(std::min<uLong>(size, stream.cursor->left()));
      stream.position += std::ssize(got);
      return got.copy(static_cast<char*>(out), got.size());
    } catch (const InputError&) {
      return 0;
    }
  }

  static long seek(voidpf self, voidpf /*stream*/, ZPOS64_T offset, int origin) {
    Stream& stream = *static_cast<Stream*>(self);
    if (offset > static_cast<ZPOS64_T>(stream.bytes.size)) return -1;
    stream.position = static_cast<int64_t>(offset) + (origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                                                      : origin == ZLIB_FILEFUNC_SEEK_CUR ? stream.position
                                                                                         : stream.bytes.size);
    return 0;
  }
};

Zip::Zip(Extent bytes) : stream_(std::make_unique<Stream>()) {
  stream_->bytes = std::move(bytes);
  zlib_filefunc64_def functions{
      .zopen64_file = [](voidpf self, const void* /*name*/, int /*mode*/) { return self; },
      .zread_file = Stream::read,
      .ztell64_file = [](voidpf self,
                         voidpf /*stream*/) { return static_cast<ZPOS64_T>(static_cast<Stream*>(self)->position); },
      .zseek64_file = Stream::seek,
      .zclose_file = [](voidpf /*self*/, voidpf /*stream*/) { return 0; },
      .zerror_file = [](voidpf /*self*/, voidpf /*stream*/) { return 0; },
      .opaque = stream_.get()};
  stream_->handle = unzOpen2_64("", &functions);
  // Its directory is at its end.
  if (stream_->handle == nullptr) stream_->bytes.file->refuse_as_cut();
  list();
}

Zip::~Zip() = default;

void Zip::list() {
  const File& file = *stream_->bytes.file;
  double unpacked = 0;
  for (int status = unzGoToFirstFile(stream_->handle); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(stream_->handle)) {
    unz_file_info64 info{};
    unz64_file_pos place{};
    std::array<char, 1024> name{};
    if (status != UNZ_OK || unzGetFilePos64(stream_->handle, &place) != UNZ_OK ||
        unzGetCurrentFileInfo64(stream_->handle, &info, name.data(), name.size() - 1, nullptr, 0, nullptr, 0) != UNZ_OK)
      file.refuse("its zip directory can't be read");
    if (info.flag % 2 != 0) throw InputError(fmt::format("{} is an encrypted zip file. Decrypt it.", file.name()));
    unpacked += static_cast<double>(info.uncompressed_size);
    if (is_bomb(stream_->bytes.size, static_cast<int64_t>(std::min(unpacked, 1e18))) || names_.size() >= kMostTensors) {
      throw InputError(fmt::format(
          "{} unpacks to more than the limit of {} times its size, or of {} members. If it is real, save it unpacked.",
          file.name(), kLargestPackingRatio, kMostTensors));
    }
    if (members_.emplace(name.data(), Member{place.pos_in_zip_directory, place.num_of_file}).second)
      names_.emplace_back(name.data());
  }
}

Extent Zip::unpack(int64_t size) {
  const File& file = *stream_->bytes.file;
  if (!scratch_) scratch_ = File::scratch_for(file);
  const int64_t start = scratch_->size();
  std::string block(std::min<int64_t>(size + 1, 1 << 20), '\0');
  // minizip gives no more than the directory has promised.
  for (int count = 0;
       (count = unzReadCurrentFile(stream_->handle, block.data(), static_cast<unsigned>(block.size()))) > 0;) {
    scratch_->append(std::string_view(block).substr(0, count));
    tell_progress("unpacking " + file.name(), stream_->position, stream_->bytes.size);
  }
  if (unzCloseCurrentFile(stream_->handle) != UNZ_OK || scratch_->size() - start != size)
    file.refuse("a member of it doesn't unpack");
  return {scratch_, start, size};
}

Extent Zip::member(const std::string& name) {
  const File& file = *stream_->bytes.file;
  const auto found = members_.find(name);
  if (found == members_.end()) file.refuse(fmt::format("it lacks {:.200}", name));
  Member& member = found->second;
  if (member.bytes.file) return member.bytes;
  const unz64_file_pos place{member.place, member.number};
  unz_file_info64 info{};
  if (unzGoToFilePos64(stream_->handle, &place) != UNZ_OK ||
      unzGetCurrentFileInfo64(stream_->handle, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK ||
      (info.compression_method != 0 && info.compression_method != Z_DEFLATED) ||
      unzOpenCurrentFile(stream_->handle) != UNZ_OK)
    file.refuse(fmt::format("{:.200} in it can't be opened", name));
  const auto size = static_cast<int64_t>(info.uncompressed_size);
  if (info.compression_method != 0) return member.bytes = unpack(size);
  const auto at = static_cast<int64_t>(unzGetCurrentFileZStreamPos64(stream_->handle));
  unzCloseCurrentFile(stream_->handle);
  return member.bytes = stream_->bytes.part(at, size);
}

}  // namespace traindiff::checkpoints
