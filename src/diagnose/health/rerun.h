// The command that records one step of a run again, in detail.
#pragma once

#include <cstdint>
#include <string>

#include "trace/event.h"

namespace traindiff::health {

// `run` is the recording's name, and `step` counts from its process's start. `options` go before the command.
std::string rerun_command(const std::string& run, const Header& header, int64_t step, const std::string& options = "");

}  // namespace traindiff::health
