// The flags of `record` that reach the recorder as environment variables.
#pragma once

#include <vector>

#include "cli/command.h"
#include "cli/process.h"

namespace traindiff {

std::vector<Option> setting_parameters();

// Those of flags that are not given are removed, so that none is inherited. Throws InputError.
Variables parse_settings(const Arguments& arguments);

}  // namespace traindiff
