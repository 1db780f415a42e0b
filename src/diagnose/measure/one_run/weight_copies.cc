#include "diagnose/measure/one_run/weight_copies.h"

#include <algorithm>
#include <cmath>

#include "align/gap.h"
#include "align/ranks/families.h"
#include "align/ranks/ranks.h"
#include "diagnose/measure/tolerances.h"

namespace traindiff {
namespace {

// A flat buffer is padded, so that it divides into shards and its parts are aligned.
constexpr double kMostPadding = 0.1;

struct Sums {
  double count = 0;
  double squares = 0;

  void add(const Fingerprint& tensor) {
    count += static_cast<double>(tensor.statistics.count);
    squares += tensor.statistics.sum_squares;
  }
};

// Over all ranks the model is there a whole number of times, and the copies' shards once.
bool have_same_values(const Sums& model, const Sums& copies, double unit) {
  const double replicas = std::round(model.squares / copies.squares);
  const double size = copies.count * replicas / model.count;
  return std::abs((copies.squares * replicas / model.squares) - 1) <= kNormError + unit && size >= 1 &&
         size <= 1 + kMostPadding;
}

}  // namespace

bool is_stepped_copy(const Parameter& parameter) {
  return parameter.is_optimizers_copy() && parameter.is_moved() &&
         ranks::within_stage(parameter.name).starts_with("parameters");
}

void WeightCopies::add(const IndexedStep& step, int64_t index) {
  if (is_excluded_ || !step.step().detailed || !step.step().complete || step.skipped) return;
  Sums model;
  Sums copies;
  uint64_t weights = 0;
  double unit = kFloat32Unit;
  const Parameter* followed = nullptr;
  for (const ranks::Rank& rank : step.ranks->all) {
    for (const Parameter& parameter : rank.step.parameters) {
      const Fingerprint& weight = parameter.weight();
      if (is_stepped_copy(parameter)) {
        copies.add(weight);
        const bool is_largest = followed == nullptr || weight.statistics.count > followed->weight().statistics.count;
        if (&rank == &step.ranks->all.front() && (followed_ ? parameter.name == followed_name_ : is_largest))
          followed = &parameter;
      } else if (parameter.gradient() != nullptr) {
        model.add(weight);
        weights += weight.hash;
        unit = std::max(unit, rounding_unit(weight.dtype));
        is_excluded_ |= parameter.is_moved();
      }
    }
  }
  if (followed == nullptr) return;
  if (updates_++ == 0) {
    is_excluded_ |= !have_same_values(model, copies, unit);
    first_step_ = index;
    weights_ = weights;
    followed_name_ = followed->name;
    followed_ = followed->weight();
  }
  is_excluded_ |= weights != weights_;
  distance_ = measure(*followed_, followed->weight()).error;
  has_left_ = distance_ > 2 * unit;
}

}  // namespace traindiff
