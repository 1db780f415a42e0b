// The flags of `record` that reach the recorder as environment variables.
#pragma once

#include <vector>

#include "cli/command.h"
#include "cli/process.h"

namespace traindiff {

std::vector<Option> setting_parameters();

// Those of flags that are not given are removed, so that none is inherited. Throws InputError.
Variables parse_settings(const Arguments& arguments);

// No flag sets this one: `investigate` feeds the other weights where only one run's layer has a bias.
inline constexpr const char* kSkipBiases = "TRAINDIFF_SKIP_BIASES";

}  // namespace traindiff
