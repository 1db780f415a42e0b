// The processor, and the calling thread's floating-point mode.
#pragma once

#include <string>
#include <string_view>

#include "trace/event.h"

namespace traindiff::environment {

// `cpu`, `instruction_set`, and the `cores` that the process may use.
Attributes processor();

// "off", "on", "results" or "inputs": which subnormal numbers are taken for zero.
std::string flush_to_zero();
// "nearest", "down", "up" or "toward zero".
std::string rounding_mode();

// Only an experiment may call these: a recording changes no mode. They throw std::invalid_argument.
void set_flush_to_zero(std::string_view mode);
void set_rounding_mode(std::string_view mode);

}  // namespace traindiff::environment
