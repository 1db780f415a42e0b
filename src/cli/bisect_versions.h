// Finds the first of an ordered list of versions or commits whose run parts from the reference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/bisect_trials.h"

namespace traindiff {

// Throws InputError for a list that is too short, or for a version that a shell would read as more than one word.
std::vector<std::string> parse_versions(const std::string& list, const std::string& command_template,
                                        bool has_reference);

// Each {} in the template stands for the version. With no `reference` command, the first version is the reference.
Report bisect_versions(Trials& trials, const std::optional<std::string>& reference, const std::string& command_template,
                       std::vector<std::string> versions);

}  // namespace traindiff
