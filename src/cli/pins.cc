#include "cli/pins.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "trace/reader.h"
#include "trace/split.h"

namespace traindiff {
namespace {

constexpr std::array kPins{"python", "numpy", "framework", "workers", "deterministic", "cpu-init", "portable-init"};
constexpr size_t kSeedPins = 4;

}  // namespace

Option pin_option() {
  return {.name = "--pin",
          .value = "[LIST]",
          .help =
              "Seed every generator and turn on deterministic modes. Or choose some of: seeds (python, numpy, "
              "framework, workers), deterministic, cpu-init, portable-init",
          .if_bare = "seeds,deterministic"};
}

std::string parse_pins(const std::string& list) {
  std::set<std::string> chosen;
  for (const std::string& name : split(list, ",", /*keep_empty=*/true)) {
    if (name == "seeds") {
      chosen.insert(kPins.begin(), kPins.begin() + kSeedPins);
    } else if (std::ranges::count(kPins, name) > 0) {
      chosen.insert(name);
    } else {
      throw InputError(fmt::format("'{}' is no pin. List some of seeds, {}.", name, fmt::join(kPins, ", ")));
    }
  }
  return fmt::format("{}", fmt::join(chosen, ","));
}

void add_pinned_variables(Variables& variables) {
  const std::vector<std::string> pins = split(variables["TRAINDIFF_PIN"].value_or(""), ",");
  const auto add = [&](const char* pin, const char* name, const std::string& value) {
    if (std::ranges::count(pins, pin) > 0 && std::getenv(name) == nullptr) variables[name] = value;
  };
  // It decides the order of a set of strings, such as a vocabulary's.
  add("python", "PYTHONHASHSEED", std::to_string(std::stoull(variables["TRAINDIFF_SEED"].value_or("0")) & UINT32_MAX));
  add("deterministic", "CUBLAS_WORKSPACE_CONFIG", ":4096:8");
  add("deterministic", "HCCL_DETERMINISTIC", "true");
}

}  // namespace traindiff
