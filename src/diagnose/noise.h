// The noise model: how much error may leave a piece of code, given the error that went in.
// docs/architecture.md has the measurements behind the constants.
#pragma once

#include <string_view>

#include "align/gap.h"

namespace traindiff {

// Fingerprints are summed in float32, so nothing finer is judged even in a float64 run.
inline constexpr double kFloat32Unit = 0x1p-24;
inline constexpr double kFloat16Unit = 0x1p-11;
inline constexpr double kBfloat16Unit = 0x1p-8;

// How many times harmless code may multiply the error that it is given.
inline constexpr double kForwardGain = 30;
// For a leaf in 16 bits with no exponential and no recurrence, which rounds only a few times.
inline constexpr double kPlainGain = 10;
// Backward subtracts nearly equal numbers in every softmax and normalisation.
inline constexpr double kBackwardGain = 200;
// On top of those, for code that is many modules deep with nothing recorded between them.
inline constexpr double kOpaqueGain = 10;

// A twin whose weights are nudged by one unit tracks harmless error to within about 3 times.
inline constexpr double kNoiseGain = 10;
// A sum of this few values can cancel to nearly nothing by chance.
inline constexpr int64_t kFewValues = 4;

// The error that reaches a piece of code.
struct Incoming {
  double error = 0;            // of its inputs and its weights
  double scale = 0;            // the part of that which is a common factor
  double unit = kFloat32Unit;  // the rounding unit of the coarsest type on the way
  double gain = kForwardGain;

  // Takes in a tensor that the code may have used.
  void add(const Gap& gap);
  void add(const Incoming& other);
  bool low_precision() const { return unit >= kFloat16Unit; }
};

// The relative error above which a tensor is at fault.
double tolerance(const Incoming& incoming, const Gap& gap);

// Whether the error, or the common factor in it, is more than rounding explains.
bool is_fault(const Gap& gap, const Incoming& incoming);

// The same for code that can flip on a near-tie, given the forward error that makes it flip. `spread` says that later
// operators may have carried one flip to every cell.
bool is_fault_despite_flips(const Gap& gap, const Incoming& incoming, double forward_error, bool spread);

// Whether b is a times a constant, and nothing else to speak of.
bool is_pure_factor(const Gap& gap, const Incoming& incoming);
// b over a: by the grids, or else by the norms.
double factor_of(const Gap& gap);

// Whether any of these operators has a derivative that jumps, as ReLU's does, or an output that does, as top-k's does.
bool has_kink(std::string_view operators);
bool selects(std::string_view operators);

// Whether there are operators, and none that turns a large value's rounding into a large relative error.
bool is_plain(std::string_view operators);

// The rounding unit of a precision that a call names: "bfloat16", "tf32".
double unit_of(std::string_view precision);

}  // namespace traindiff
