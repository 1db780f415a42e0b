#include "trace/recording.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <system_error>
#include <tuple>

#include "trace/file_names.h"
#include "trace/kept_files.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHowToRecord = "Make one with `traindiff record -o DIR -- COMMAND`.";
constexpr mode_t kMarkerMode = 0666;  // less the umask

// Leaves `step` as it is if `text` is empty.
bool parse_step(std::string_view text, int64_t& step) {
  if (text.empty()) return true;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), step);
  return error == std::errc() && end == text.data() + text.size() && text.front() != '-';
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::vector<fs::path> process_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (is_process_file(entry->path())) files.push_back(entry->path());
  }
  if (error) {
    throw InputError(fmt::format("cannot list {}: {}. Check its permissions.", folder.string(), error.message()));
  }
  return files;
}

// A file whose header is lost goes last, so that it never stands for rank 0.
void sort_by_rank_and_start(std::vector<fs::path>& files) {
  std::vector<std::tuple<bool, int64_t, int64_t, fs::path>> keys;
  for (const fs::path& file : files) {
    const Reader reader(file);
    keys.emplace_back(reader.damage().has_value(), reader.header().rank, reader.header().started_ns, file);
  }
  std::ranges::sort(keys);
  std::ranges::transform(keys, files.begin(), [](const auto& key) { return std::get<fs::path>(key); });
}

[[noreturn]] void refuse_folder(const fs::path& folder, const std::error_code& error) {
  throw InputError(fmt::format("cannot record into {}: {}. Choose a folder that you can write to.", folder.string(),
                               error.message()));
}

}  // namespace

StepRange parse_step_range(std::string_view text) {
  StepRange range;
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos || !parse_step(text.substr(0, colon), range.start) ||
      !parse_step(text.substr(colon + 1), range.end)) {
    throw InputError(fmt::format("'{}' is not a range of steps. Write START:END, such as 0:20, 100: or :5.", text));
  }
  if (range.start >= range.end) {
    throw InputError(
        fmt::format("the range {} holds no step. END is left out of it, so make it larger than START.", text));
  }
  return range;
}

Recording open_recording(const std::string& argument) {
  Recording recording{.name = argument};
  fs::path path = argument;
  if (const size_t at = argument.rfind('@'); at != std::string::npos && !is_there(path)) {
    const std::string_view range = std::string_view(argument).substr(at + 1);
    if (range.find('/') == std::string_view::npos &&
        (range.find(':') != std::string_view::npos || is_there(argument.substr(0, at)))) {
      path = argument.substr(0, at);
      recording.steps = parse_step_range(range);
    }
  }

  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) {
    throw InputError(fmt::format("there is no recording at '{}': it does not exist. {}", path.string(), kHowToRecord));
  }
  if (error) throw InputError(fmt::format("cannot open {}: {}. Check the path.", path.string(), error.message()));

  if (fs::is_directory(status)) {
    recording.files = process_files(path);
  } else if (is_process_file(path)) {
    recording.files = {path};
  }
  if (recording.files.empty() && !is_there(path / kMarkerName)) {
    throw InputError(fmt::format("{} is not a traindiff recording. {}", path.string(), kHowToRecord));
  }
  sort_by_rank_and_start(recording.files);
  return recording;
}

// Several machines may do this to one shared folder at once, so each part succeeds if another has done it already.
void prepare_folder(const fs::path& folder, bool force) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
    refuse_folder(folder, error ? error : std::make_error_code(std::errc::not_a_directory));
  }
  std::vector<fs::path> earlier = process_files(folder);
  for (const KeptFile& file : kept_files(folder)) earlier.push_back(file.path);
  if (!earlier.empty() && !force) {
    throw InputError(fmt::format("{} already holds a recording. Choose another folder, or replace it with --force.",
                                 folder.string()));
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0) refuse_folder(folder, {errno, std::generic_category()});
  for (const fs::path& file : earlier) {
    fs::remove(file, error);
    if (error) refuse_folder(folder, error);
  }
  // This fails, as it should, if the user has files there too.
  if (!earlier.empty()) rmdir((folder / kKeptFolder).c_str());
  const int marker = open((folder / kMarkerName).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kMarkerMode);
  if (marker >= 0) {
    close(marker);
  } else if (errno != EEXIST) {
    refuse_folder(folder, {errno, std::generic_category()});
  }
}

}  // namespace traindiff
