// What the commands say and check about the real values in a recording.
#pragma once

#include <string>

#include "cli/command.h"
#include "cli/process.h"
#include "trace/recording.h"

namespace traindiff {

// "masks,weights" becomes "weights,masks". Throws InputError.
std::string parse_kinds(const std::string& list);

// The recorder's variables for --from and --feed. Throws InputError if that run has not kept what is to be fed.
Variables feeding_settings(const Arguments& arguments);

// A section of `show`; empty if nothing was kept.
std::string kept_section(const Recording& recording);

}  // namespace traindiff
