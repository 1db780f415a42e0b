// The moving averages in an optimizer's state. They can be replayed even where the update can't, as Muon's momentum.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "diagnose/optimizer/suspicion.h"

namespace traindiff::optimizer {

// The beta with which a state's probes follow `beta * old + factor * g`, or the same with the gradient's square.
std::optional<double> kept_share(const Parameter& parameter, std::string_view state, const Probes& gradient);

// Each run is fitted by itself, so it doesn't matter how far apart they are, or whether one keeps a sum and the other a
// mean.
class Averages {
 public:
  void add(int64_t step, const ParameterPair& pair, const Update& a, const Update& b);
  std::optional<Finding> finding() const;

 private:
  struct Seen {
    int64_t step = 0;
    double a = 0;
    double b = 0;
  };

  std::map<std::pair<std::string, std::string>, Seen> last_;  // by parameter and state, where the runs differed
  std::optional<Suspicion> first_;
};

}  // namespace traindiff::optimizer
