#include "cli/kept_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>

#include "align/job.h"
#include "report/table.h"
#include "report/text.h"
#include "trace/kept_files.h"
#include "trace/reader.h"
#include "trace/split.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kKilobyte = 1000;

struct KeptKind {
  std::set<int64_t> steps;
  uintmax_t bytes = 0;
};

using Kept = std::map<std::string, KeptKind, std::less<>>;

Kept kept_in(const Recording& recording) {
  Kept kept;
  std::set<fs::path> folders;
  for (const fs::path& file : recording.files) folders.insert(file.parent_path());
  std::vector<KeptFile> files;
  for (const fs::path& folder : folders) std::ranges::move(kept_files(folder), std::back_inserter(files));
  for (const KeptFile& file : files) {
    if (!recording.steps.contains(file.step)) continue;
    std::error_code error;
    const uintmax_t size = fs::file_size(file.path, error);
    kept[file.kind].steps.insert(file.step - recording.steps.start);
    kept[file.kind].bytes += error ? 0 : size;
  }
  return kept;
}

std::string listed(const std::vector<std::string>& kinds) {
  std::string list;
  for (const std::string_view kind : kKeptKinds) {
    if (std::ranges::count(kinds, kind) > 0) list.append(list.empty() ? "" : ",").append(kind);
  }
  return list;
}

Recording open_source(const Arguments& arguments) {
  Recording source;
  try {
    source = open_recording(arguments.given.at("--from"));
  } catch (const InputError& error) {
    throw InputError(fmt::format("--from: {}", error.what()));
  }
  std::error_code ignored;
  if (!source.files.empty() &&
      fs::equivalent(source.files.front().parent_path(), arguments.value("--output").value_or(""), ignored)) {
    throw InputError("--from and --output name the same folder. Record into another one.");
  }
  return source;
}

// Of the job whose values were kept: the first.
int64_t source_world_size(const Recording& source) {
  const std::vector<Job> jobs = open_jobs(source);
  if (jobs.front().restarted()) {
    throw InputError(fmt::format(
        "--from: {} was restarted, and has the values of only one attempt. Record it again, with no restart.",
        source.name));
  }
  return jobs.front().world_size();
}

void check_kept(const Recording& source, const Kept& kept, const std::string& kind) {
  const auto found = kept.find(kind);
  if (found == kept.end()) {
    throw InputError(fmt::format("--feed: {} kept no {}. Record it again with {} in --keep.", source.name, kind, kind));
  }
  if (const int64_t first = *found->second.steps.begin(); first > 0) {
    throw InputError(fmt::format("--from: {} kept {} only from its step {} on. To start there, write RUN@{}:.",
                                 source.name, kind, first, source.steps.start + first));
  }
}

}  // namespace

std::string parse_kinds(const std::string& list) {
  const std::vector<std::string> kinds = split(list, ",", /*keep_empty=*/true);
  for (const std::string& kind : kinds) {
    if (std::ranges::count(kKeptKinds, kind) == 0) {
      throw InputError(fmt::format("'{}' is no kind of value. List some of weights,batches,masks.", kind));
    }
  }
  return listed(kinds);
}

Variables feeding_settings(const Arguments& arguments) {
  const Recording source = open_source(arguments);
  const Kept kept = kept_in(source);
  if (kept.empty()) {
    throw InputError(fmt::format(
        "--from: {} kept no values to feed. Record it again with `--keep weights,batches,masks`.", source.name));
  }
  std::vector<std::string> kinds;
  for (const auto& [kind, ignored] : kept) kinds.push_back(kind);
  if (const auto chosen = arguments.value("--feed")) kinds = split(*chosen, ",");
  for (const std::string& kind : kinds) check_kept(source, kept, kind);
  for (const auto& [flag, kind] : {std::pair("--reload-weights", "weights"), std::pair("--repeat-batch", "batches")}) {
    if (arguments.has(flag) && std::ranges::count(kinds, kind) == 0) {
      throw InputError(
          fmt::format("{} needs {}. List them in --feed, and in --keep when you record {}.", flag, kind, source.name));
    }
  }
  return {{"TRAINDIFF_FROM", fs::absolute(source.files.front()).parent_path()},
          {"TRAINDIFF_FROM_STEPS", fmt::format("{}:{}", source.steps.start, source.steps.end)},
          {"TRAINDIFF_FROM_RANKS", std::to_string(source_world_size(source))},
          {"TRAINDIFF_FEED", listed(kinds)}};
}

std::string kept_section(const Recording& recording) {
  const Kept kept = kept_in(recording);
  std::vector<Row> rows;
  for (const std::string_view kind : kKeptKinds) {
    const auto found = kept.find(kind);
    if (found == kept.end()) continue;
    const auto& [steps, bytes] = found->second;
    rows.push_back({found->first, fmt::format("{} from step {}", counted(std::ssize(steps), "step"), *steps.begin()),
                    with_commas(static_cast<int64_t>((bytes + kKilobyte - 1) / kKilobyte)) + " kB"});
  }
  if (rows.empty()) return "";
  return fmt::format("\nreal values, in {}/: remove that folder before you share the recording\n{}", kKeptFolder,
                     aligned(rows));
}

}  // namespace traindiff
