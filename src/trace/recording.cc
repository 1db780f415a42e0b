#include "trace/recording.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <system_error>
#include <tuple>

#include "trace/file_names.h"
#include "trace/journals.h"
#include "trace/process_file.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHowToRecord = "Make one with `traindiff record -o DIR -- COMMAND`.";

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

std::vector<ProcessFile> read_folder(const fs::path& folder) {
  std::vector<ProcessFile> files;
  for (const fs::path& path : process_files_in(folder)) files.push_back(read_process_file(path));
  return files;
}

std::vector<ProcessFile> read_subfolders(const fs::path& folder) {
  std::vector<ProcessFile> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    try {
      if (std::error_code ignored; !entry->is_directory(ignored)) continue;
      for (ProcessFile& file : read_folder(entry->path())) files.push_back(std::move(file));
    } catch (const InputError&) {
      // A subfolder may be anybody's. If it is a machine's, that machine's ranks are reported as missing.
      continue;
    }
  }
  return files;
}

// Machines' own folders may have been copied into one. But a folder with recordings in it is not always one itself.
std::vector<ProcessFile> read_with_subfolders(const fs::path& folder) {
  std::vector<ProcessFile> files = read_folder(folder);
  if (files.empty() && !is_there(folder / kMarkerName)) {
    files = read_subfolders(folder);
    const auto is_rank = [](const ProcessFile& file) { return file.world_size > 1; };
    return std::ranges::any_of(files, is_rank) ? files : std::vector<ProcessFile>();
  }
  std::set<std::string> jobs;
  for (const ProcessFile& file : files) {
    if (!file.job.empty() && file.job != file.launch) jobs.insert(file.job);
  }
  if (jobs.empty()) return files;
  for (ProcessFile& file : read_subfolders(folder)) {
    if (jobs.contains(file.job)) files.push_back(std::move(file));
  }
  return files;
}

// Copies of a shared folder hold the same files, some of them as they were earlier.
void drop_copies(std::vector<ProcessFile>& files) {
  std::map<std::tuple<fs::path, int64_t, int64_t>, ProcessFile> longest;
  for (const ProcessFile& file : files) {
    ProcessFile& known = longest.try_emplace({file.path.filename(), file.rank, file.started_ns}, file).first->second;
    if (std::error_code ignored; fs::file_size(file.path, ignored) > fs::file_size(known.path, ignored)) known = file;
  }
  files.clear();
  for (auto& [key, file] : longest) files.push_back(std::move(file));
}

// A file whose header is lost goes last, so that it never stands for rank 0.
std::vector<fs::path> by_rank_and_start(std::vector<ProcessFile> files) {
  drop_copies(files);
  std::ranges::stable_sort(
      files, {}, [](const ProcessFile& file) { return std::tuple(!file.has_header, file.rank, file.started_ns); });
  std::vector<fs::path> paths(files.size());
  std::ranges::transform(files, paths.begin(), &ProcessFile::path);
  return paths;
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

std::pair<fs::path, StepRange> path_and_steps(const std::string& argument) {
  if (const size_t at = argument.rfind('@'); at != std::string::npos && !is_there(argument)) {
    const std::string_view range = std::string_view(argument).substr(at + 1);
    if (range.find('/') == std::string_view::npos &&
        (range.find(':') != std::string_view::npos || is_there(argument.substr(0, at)))) {
      return {argument.substr(0, at), parse_step_range(range)};
    }
  }
  return {argument, {}};
}

bool is_recording(const fs::path& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return is_process_file(path);
  return is_there(path / kMarkerName) || !read_with_subfolders(path).empty() || !journal_files_in(path).empty();
}

Recording open_recording(const std::string& argument) {
  const auto [path, steps] = path_and_steps(argument);
  Recording recording{.name = argument, .steps = steps};
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) {
    throw InputError(fmt::format("there is no recording at '{}': it does not exist. {}", path.string(), kHowToRecord));
  }
  if (error) throw InputError(fmt::format("cannot open {}: {}. Check the path.", path.string(), error.message()));

  if (fs::is_directory(status)) {
    recording.files = by_rank_and_start(read_with_subfolders(path));
    std::set<fs::path> folders{path / ""};
    for (const fs::path& file : recording.files) folders.insert(file.parent_path() / "");
    recording.folders.assign(folders.begin(), folders.end());
  } else if (is_process_file(path)) {
    recording.files = by_rank_and_start({read_process_file(path)});
  }
  if (recording.files.empty() && !is_there(path / kMarkerName) && journal_files_in(path).empty()) {
    throw InputError(fmt::format("{} is not a traindiff recording. {}", path.string(), kHowToRecord));
  }
  return recording;
}

}  // namespace traindiff
