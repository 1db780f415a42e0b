#include "trace/frame.h"

#include <fmt/core.h>
#include <xxhash.h>
#include <zstd.h>

#include <bit>
#include <new>
#include <stdexcept>

#include "trace/bounds.h"

namespace traindiff {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are copied to and from files as they are");

// Grids are close to noise: higher levels cost the training time and gain little.
constexpr int kCompressionLevel = 1;
constexpr size_t kCheckedBytes = kPreambleBytes - sizeof(uint32_t);

template <typename Number>
void put(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

template <typename Number>
void take(std::string_view& bytes, Number& number) {
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  bytes.remove_prefix(sizeof number);
}

}  // namespace

std::string encode_preamble(const Preamble& preamble) {
  std::string bytes(kMagic);
  put(bytes, preamble.version);
  put(bytes, preamble.type);
  put(bytes, preamble.stored_bytes);
  put(bytes, preamble.payload_bytes);
  put(bytes, preamble.checksum);
  put(bytes, XXH32(bytes.data(), kCheckedBytes, 0));
  return bytes;
}

std::optional<Preamble> decode_preamble(std::string_view bytes) {
  if (bytes.size() != kPreambleBytes) return std::nullopt;
  Preamble preamble;
  std::string_view rest = bytes.substr(kMagic.size());
  take(rest, preamble.version);
  take(rest, preamble.type);
  take(rest, preamble.stored_bytes);
  take(rest, preamble.payload_bytes);
  take(rest, preamble.checksum);
  if (encode_preamble(preamble) != bytes) return std::nullopt;
  return preamble;
}

bool starts_like_recording(std::string_view bytes) {
  if (kMagic.starts_with(bytes.substr(0, kMagic.size()))) return true;
  // The damage may be in the magic itself.
  return bytes.size() >= kPreambleBytes &&
         decode_preamble(std::string(kMagic).append(bytes.substr(kMagic.size(), kPreambleBytes - kMagic.size())));
}

FramePacker::FramePacker() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
}

void FramePacker::append(std::string& out, FrameType type, std::string_view payload) {
  const size_t room = ZSTD_compressBound(payload.size());
  if (room > kMaxFrameBytes) {
    throw std::length_error(fmt::format("a frame of {} bytes is over the limit of {}", room, kMaxFrameBytes));
  }
  const size_t start = out.size();
  out.resize(start + kPreambleBytes + room);
  char* const stored = out.data() + start + kPreambleBytes;
  const size_t size =
      ZSTD_compressCCtx(context_.get(), stored, room, payload.data(), payload.size(), kCompressionLevel);
  if (ZSTD_isError(size)) throw std::runtime_error(fmt::format("zstd failed: {}", ZSTD_getErrorName(size)));
  const Preamble preamble{.type = static_cast<uint16_t>(type),
                          .stored_bytes = static_cast<uint32_t>(size),
                          .payload_bytes = static_cast<uint32_t>(payload.size()),
                          .checksum = XXH64(stored, size, 0)};
  out.replace(start, kPreambleBytes, encode_preamble(preamble));
  out.resize(start + kPreambleBytes + size);
}

FrameUnpacker::FrameUnpacker() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
}

std::string_view FrameUnpacker::payload(const Preamble& preamble, std::string_view stored) {
  if (XXH64(stored.data(), stored.size(), 0) != preamble.checksum) throw Malformed("fails its checksum");
  if (preamble.payload_bytes > kMaxFrameBytes) throw Malformed("is larger than the format allows");
  if (payload_.size() < preamble.payload_bytes) payload_.resize(preamble.payload_bytes);
  const size_t size =
      ZSTD_decompressDCtx(context_.get(), payload_.data(), preamble.payload_bytes, stored.data(), stored.size());
  if (size != preamble.payload_bytes) throw Malformed("does not decompress to its stated size");
  return {payload_.data(), size};
}

std::string_view FrameUnpacker::opening(std::string_view stored) {
  constexpr size_t kWanted = 16;
  if (payload_.size() < kWanted) payload_.resize(kWanted);
  ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only);
  ZSTD_inBuffer in{stored.data(), stored.size(), 0};
  ZSTD_outBuffer out{payload_.data(), kWanted, 0};
  const bool failed = ZSTD_isError(ZSTD_decompressStream(context_.get(), &out, &in)) != 0;
  return {payload_.data(), failed ? 0 : out.pos};
}

}  // namespace traindiff
