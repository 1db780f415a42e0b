#include "launch/compiler_plan.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <string_view>
#include <system_error>

namespace traindiff::launch {
namespace {

using experiments::CompilerSwitch;
using experiments::SwitchKind;

// By SwitchKind.
constexpr auto kKinds = std::to_array<std::string_view>(
    {"off", "backend", "mode", "dynamic", "option", "config", "setting", "decomposition"});

}  // namespace

void write_compiler_plan(const std::filesystem::path& folder, const std::set<CompilerSwitch>& switches) {
  const std::filesystem::path path = folder / "plan";
  std::ofstream file(path);
  for (const auto& [kind, name, value] : switches)
    file << kKinds.at(static_cast<size_t>(kind)) << '\t' << name << '\t' << value << '\n';
  if (!file.flush()) throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

std::set<CompilerSwitch> read_compiler_switches(const std::filesystem::path& folder) {
  std::set<CompilerSwitch> switches;
  std::ifstream file(folder / "found");
  for (std::string kind, name, value;
       std::getline(file, kind, '\t') && std::getline(file, name, '\t') && std::getline(file, value);) {
    if (const auto* known = std::ranges::find(kKinds, kind); known != kKinds.end())
      switches.insert({static_cast<SwitchKind>(known - kKinds.begin()), name, value});
  }
  return switches;
}

}  // namespace traindiff::launch
