// Environments for people and for programs. docs/environment.md gives the JSON.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trace/environment_log.h"

namespace traindiff {

struct ProcessEnvironment {
  int64_t rank = 0;
  std::string script;
  EnvironmentLog log;
};
using ProcessEnvironments = std::vector<ProcessEnvironment>;  // never empty; the first stands for all

// Without `all`, only the packages that were imported, and the libraries that compute or are in conflict.
std::string environment_to_terminal(const ProcessEnvironments& processes, bool all);
std::string environment_to_json(const ProcessEnvironments& processes);

std::string environments_to_terminal(const ProcessEnvironments& a, const ProcessEnvironments& b, bool all);
std::string environments_to_json(const ProcessEnvironments& a, const ProcessEnvironments& b);

}  // namespace traindiff
