#include "trace/process_file.h"

#include <fmt/core.h>

#include <algorithm>

#include "trace/bounds.h"
#include "trace/file_names.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

int64_t count_of(const Header& header, std::string_view key) {
  const auto found = header.attributes.find(key);
  const auto* count = found == header.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return count ? std::clamp<int64_t>(*count, 0, kMaxWorldSize) : 0;
}

}  // namespace

ProcessFile read_process_file(const fs::path& path) {
  const Reader reader(path);
  const Header& header = reader.header();
  const auto id = [&](std::string_view key) { return text(header.attributes, key).value_or(""); };
  const int64_t world_size = std::max(header.world_size, header.rank + 1);
  return {.path = path,
          .has_header = !reader.damage() && !reader.closing(),
          .is_worker = header.attributes.contains("worker"),
          .rank = header.rank,
          .world_size = world_size,
          .possible_size = std::max(world_size, count_of(header, "tasks")),
          .started_ns = header.started_ns,
          .restart = count_of(header, "restart"),
          .invocation = id("invocation"),
          .agent = id("agent"),
          .job = id("job"),
          .launch = id("launch"),
          .script = id("script")};
}

bool only_assists(const ProcessFile& file) {
  if (!file.is_worker) return false;
  Reader reader(file.path);
  const auto trains = [](const Event& event) { return event.kind == Kind::loss || event.kind == Kind::optimizer; };
  while (const std::optional<Step> step = reader.next()) {
    if (std::ranges::any_of(step->events, trains)) return false;
  }
  const std::optional<Closing>& closing = reader.closing();
  return !reader.damage() && (!closing || (closing->reason != Closing::Reason::exception &&
                                           closing->reason != Closing::Reason::recorder_failed));
}

std::vector<fs::path> process_files_in(const fs::path& folder) {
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

}  // namespace traindiff
