// What only `record` itself can see of how a command ended: its status, and the signal that killed it.
#pragma once

#include <cstdint>
#include <filesystem>

#include "cli/process.h"

namespace traindiff {

// How many processes the kernel has killed for lack of memory, in this control group or else on this machine.
int64_t memory_kills();

// Leaves a journal if the command has failed. Never throws: the command's own status must get through.
void note_ending(const std::filesystem::path& folder, const Ending& ending, bool memory_kill);

}  // namespace traindiff
