// What the commands share that run a user's command many times.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "cli/command.h"
#include "cli/process.h"
#include "trace/recording.h"

namespace traindiff {

// The values of --steps, of a flag that holds a command, and of --output. All throw InputError.
int64_t chosen_steps(const Arguments& arguments);
std::string shell_command(const Arguments& arguments, const char* flag);
std::filesystem::path empty_folder(const std::filesystem::path& folder);

// The command gets no input, and its output goes to FOLDER.log. Throws InputError, which names `flag`, if it fails.
Recording record_quietly(const std::string& command, std::string_view flag, const std::filesystem::path& folder,
                         const Variables& settings, int64_t steps);

}  // namespace traindiff
