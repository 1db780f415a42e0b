// The ways in which a run's use of torch.compile can be changed from outside its script.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace traindiff::experiments {

// A run reports those that it has, with their values. The comments say what a request for one does.
enum class SwitchKind : uint8_t {
  off,            // nothing is compiled
  backend,        // it takes the place of any that does more. A run reports an unknown one without its name.
  mode,           // torch.compile's argument is left out
  dynamic,        // that argument is False
  option,         // it is left out of that argument
  config,         // that of torch._inductor.config has its default
  setting,        // that of torch._inductor.config has this value
  decomposition,  // the operator stays whole. A run reports "True" if the decomposition is not PyTorch's.
};

struct CompilerSwitch {
  SwitchKind kind = SwitchKind::off;
  std::string name;
  std::string value;  // as Python writes it; empty unless it is a number, a bool or None

  auto operator<=>(const CompilerSwitch&) const = default;
};

}  // namespace traindiff::experiments
