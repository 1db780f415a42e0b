// Each of the project's parsers, and what uses its result, as a function of bytes. A refusal is no failure.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace traindiff::fuzz {

using Target = void (*)(std::string_view bytes);

// By name. Each may throw anything but InputError, if there is a bug.
const std::map<std::string, Target>& targets();

// Recordings as the target `recording` takes them: with no compression and no checksums, which no mutation survives.
std::string plain_recordings(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace traindiff::fuzz
