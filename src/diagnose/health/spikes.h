// loss.spike: a loss far above its recent noise, and what moved first.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/health/signs.h"
#include "diagnose/report.h"

namespace traindiff::health {

// A spike this many losses before a NaN is its beginning.
inline constexpr int64_t kSpikeBeforeNan = 40;

class SpikeRule {
 public:
  void add(const Signs& signs);
  // The first spike, with the number of all as its count.
  std::optional<Finding> finish() const;

 private:
  struct Series {
    std::vector<Signs> recent;  // the window, and some steps before it
    std::optional<double> first_loss;
    int64_t calm_from = 0;  // a spike's own steps are no new one
  };
  void follow_first(const Signs& signs);

  std::map<std::string, Series> series_;
  std::optional<Finding> first_;
  std::string first_series_;
  double usual_ = 0;  // before the first spike
  double peak_ = 0;
  int64_t steps_since_ = 0;
  int64_t values_since_ = 0;  // fewer, where models take turns or a log skips steps
  std::optional<int64_t> lasted_;
};

}  // namespace traindiff::health
