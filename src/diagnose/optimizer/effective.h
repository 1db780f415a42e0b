// The rules that two runs really follow, where one has no optimizer, an unknown one, or one that departs from its name.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/optimizer/fit.h"
#include "diagnose/optimizer/suspicion.h"

namespace traindiff::optimizer {

// A parameter's first updates in both runs.
struct Window {
  struct Run {
    History history;
    std::vector<double> rates;        // as declared; 1 with no optimizer
    std::optional<Event> group;       // at the first update
    std::optional<Formula> declared;  // if every update followed it
  };
  std::string parameter;
  std::array<Run, 2> runs;  // a, b
  std::vector<int64_t> steps;
  std::vector<Probes> observed;  // b's weights minus a's after each step
  bool same_bits = true;
  bool open = true;
};

class EffectiveRules {
 public:
  // `declared` has the formulas that the updates were seen to follow.
  void add(int64_t step, const ParameterPair& pair, const std::array<std::optional<Update>, 2>& updates,
           const std::array<std::optional<Formula>, 2>& declared);
  void see_next(const ParameterPair& pair);

  // A state can be simulated only through updates that were all seen.
  void close(std::string_view parameter);
  void close_all();

  // The earliest of each cause.
  std::vector<Finding> findings() const;

 private:
  std::vector<Window> windows_;  // in the model's order
  std::map<std::string, size_t, std::less<>> places_;
  bool closed_ = false;
};

}  // namespace traindiff::optimizer
