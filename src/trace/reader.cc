#include "trace/reader.h"

#include <fmt/core.h>

#include <cerrno>
#include <fstream>
#include <iterator>
#include <protozero/exception.hpp>
#include <system_error>
#include <utility>

#include "trace/bounds.h"
#include "trace/frame.h"
#include "trace/messages.h"

namespace traindiff {
namespace {

constexpr const char* kCutShort = "is cut short";

std::unique_ptr<std::istream> open_file(const std::filesystem::path& file) {
  auto stream = std::make_unique<std::ifstream>(file, std::ios::binary);
  const int error = errno;
  if (!*stream) {
    throw InputError(fmt::format("cannot read {}: {}. Check the path and its permissions.", file.string(),
                                 std::generic_category().message(error)));
  }
  return stream;
}

void join(std::optional<Step>& step, Step part) {
  if (!step) {
    step = std::move(part);
    return;
  }
  step->detailed |= part.detailed;
  step->complete |= part.complete;
  step->events.insert(step->events.end(), std::make_move_iterator(part.events.begin()),
                      std::make_move_iterator(part.events.end()));
}

}  // namespace

struct Reader::State {
  std::unique_ptr<std::istream> stream;
  std::string name;
  FrameUnpacker unpacker;
  std::string buffer;
  uint64_t frame_start = 0;
  uint64_t position = 0;

  Header header;
  std::optional<std::string_view> waiting;  // a step's payload, read but not yet decoded
  bool ended = false;
  std::optional<Closing> closing;
  std::optional<std::string> damage;

  std::string_view read(size_t count) {
    buffer.resize(count);
    stream->read(buffer.data(), static_cast<std::streamsize>(count));
    if (stream->bad()) throw Malformed("cannot be read from the disk");
    position += static_cast<uint64_t>(stream->gcount());
    return {buffer.data(), static_cast<size_t>(stream->gcount())};
  }

  // Nothing at the end of the file.
  std::optional<Preamble> read_preamble() {
    frame_start = position;
    const std::string_view bytes = read(kPreambleBytes);
    if (frame_start == 0 && !starts_like_recording(bytes)) {
      throw InputError(
          fmt::format("{} is not a traindiff recording. Make one with `traindiff record -o DIR -- COMMAND`.", name));
    }
    if (bytes.empty() && frame_start != 0) return std::nullopt;
    if (bytes.size() < kPreambleBytes) throw Malformed(kCutShort);
    const std::optional<Preamble> preamble = decode_preamble(bytes);
    if (!preamble || preamble->version == 0) throw Malformed("has a damaged preamble");
    if (preamble->version > kFormatVersion) {
      throw InputError(fmt::format(
          "{} has format version {}, which is newer than the version {} that traindiff {} reads. Upgrade traindiff.",
          name, preamble->version, kFormatVersion, TRAINDIFF_VERSION));
    }
    if (preamble->stored_bytes > kMaxFrameBytes) throw Malformed("is larger than the format allows");
    return preamble;
  }

  void read_frame() {
    const std::optional<Preamble> preamble = read_preamble();
    if (!preamble) {
      ended = true;
      return;
    }
    const std::string_view stored = read(preamble->stored_bytes);
    if (stored.size() < preamble->stored_bytes) throw Malformed(kCutShort);
    const std::string_view payload = unpacker.payload(*preamble, stored);

    const auto is = [&](FrameType type) { return preamble->type == static_cast<uint16_t>(type); };
    if (is(FrameType::closing)) {
      closing = decode_closing(payload);
      ended = true;
    } else if (is(FrameType::header) != (frame_start == 0)) {
      throw Malformed(frame_start == 0 ? "is not a header" : "is a second header");
    } else if (is(FrameType::header)) {
      header = decode_header(payload);
    } else if (is(FrameType::step)) {
      waiting = payload;
    }
  }

  // Leaves the parts read so far in `step`, also when it throws.
  void read_step(std::optional<Step>& step) {
    size_t budget = kMaxStepBytes;
    while (!ended) {
      if (!waiting) {
        read_frame();
        continue;
      }
      const int64_t index = decode_step_index(*waiting);
      if (step && index > step->index) return;
      if (step && index < step->index) throw Malformed("goes back to an earlier step");
      join(step, decode_step(*waiting, budget));
      waiting.reset();
    }
  }

  // Bad bytes end the good part. They are no error.
  template <typename Action>
  void until_damage(const Action& action) {
    try {
      action();
    } catch (const Malformed& problem) {
      end_with_damage(problem.what());
    } catch (const protozero::exception&) {
      end_with_damage("holds a broken message");
    }
  }

  void end_with_damage(std::string_view problem) {
    damage = fmt::format("the frame at byte {} {}", frame_start, problem);
    ended = true;
  }
};

Reader::Reader(const std::filesystem::path& file) : Reader(open_file(file), file.string()) {}

Reader::Reader(std::unique_ptr<std::istream> stream, std::string name)
    : state_(new State{.stream = std::move(stream), .name = std::move(name)}) {
  state_->until_damage([&] { state_->read_frame(); });
}

Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

const Header& Reader::header() const { return state_->header; }

std::optional<Step> Reader::next() {
  std::optional<Step> step;
  state_->until_damage([&] { state_->read_step(step); });
  return step;
}

const std::optional<Closing>& Reader::closing() const { return state_->closing; }
const std::optional<std::string>& Reader::damage() const { return state_->damage; }

}  // namespace traindiff
