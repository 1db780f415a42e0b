// `--pin`: which sources of chance a run is rid of.
#pragma once

#include <string>

#include "cli/command.h"
#include "cli/process.h"

namespace traindiff {

Option pin_option();

// Spells out `seeds`. Throws InputError.
std::string parse_pins(const std::string& list);

// Adds those that must be set before Python starts, given the recorder's. The user's own values stay.
void add_pinned_variables(Variables& variables);

}  // namespace traindiff
