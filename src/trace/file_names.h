// The names of traindiff's own files in a recording's folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace traindiff {

// An empty file. It tells a folder in which nothing was recorded from one that is no recording, and
// it is locked while the folder is recorded into.
inline constexpr std::string_view kMarkerName = ".traindiff-recording";

inline constexpr std::string_view kStepsExtension = ".traindiff";
inline constexpr std::string_view kJournalExtension = ".journal";

// Process ids repeat across machines and containers. This draws from no generator that the training uses.
uint64_t fresh_nonce();

// "rank3-5f0c1a9e77b2d481.traindiff"
std::string process_file_name(int64_t rank, uint64_t nonce, std::string_view extension = kStepsExtension);

// Only by the name that it was given.
bool is_journal_file(const std::filesystem::path& path);

// True for a file with such a name, and for one that was renamed but kept its extension and contents.
bool is_process_file(const std::filesystem::path& path);

}  // namespace traindiff
