// The two files through which python/traindiff/_adapters/torch/compiler.py takes its switches, and tells those it has.
#pragma once

#include <filesystem>
#include <set>

#include "experiments/compiler_switch.h"

namespace traindiff::launch {

void write_compiler_plan(const std::filesystem::path& folder, const std::set<experiments::CompilerSwitch>& switches);
// Of all of the run's processes. Empty if none called torch.compile.
std::set<experiments::CompilerSwitch> read_compiler_switches(const std::filesystem::path& folder);

}  // namespace traindiff::launch
