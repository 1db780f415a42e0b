// Which environment variables may be written down, and how much of each. Recordings get attached to bug reports.
#pragma once

#include <map>
#include <string>

namespace traindiff::environment {

using VariableValues = std::map<std::string, std::string>;

VariableValues all_variables();

// A variable that is known to bear on numerics has its value. Another of a numeric library's has it only if that is a
// small number or a switch. The rest are left out.
VariableValues recordable(const VariableValues& all);

// The value for a report on the user's own screen, of any variable.
std::string shown_value(const std::string& name, const VariableValues& all);

}  // namespace traindiff::environment
