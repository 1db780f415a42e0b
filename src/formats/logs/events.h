// TensorBoard's event files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "formats/logs/entries.h"
#include "formats/logs/input.h"

namespace traindiff::logs {

bool is_event_file(std::string_view start);

// Each gives what is wrong with the part that it could not read.
std::optional<std::string> read_events(Input& input, Entries& entries, std::string_view run = "");
// Each subfolder is a run. Throws InputError if it has no such file.
std::optional<std::string> read_event_folder(const std::filesystem::path& folder, Entries& entries);

}  // namespace traindiff::logs
