// Finds and reads the journals in a recording's folder.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "trace/event.h"

namespace traindiff {

struct ProcessJournal {
  Header header;
  std::vector<Event> events;
  std::optional<Closing> closing;
  std::optional<std::string> damage;
  bool is_live = false;  // its process still holds it
};

// Not those of subfolders.
std::vector<std::filesystem::path> journal_files_in(const std::filesystem::path& folder);

// One for each process, by start time. `folders` are those of a recording.
std::vector<ProcessJournal> read_journals(const std::vector<std::filesystem::path>& folders);

}  // namespace traindiff
