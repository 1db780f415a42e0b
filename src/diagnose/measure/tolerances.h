// The noise model's constants. Errors are relative: |b - a| / max(|a|, |b|). docs/architecture.md has the measurements
// behind them.
#pragma once

#include <cstdint>

namespace traindiff {

// Rounding units. Fingerprints are summed in float32, so nothing finer is judged even in a float64 run.
inline constexpr double kFloat32Unit = 0x1p-24;
inline constexpr double kFloat16Unit = 0x1p-11;
inline constexpr double kBfloat16Unit = 0x1p-8;

// A few roundings to 16 bits give no more error than this.
inline constexpr double kLargest16BitError = 8 * kBfloat16Unit;

// Gains: how many times harmless code may multiply the error that it is given.

inline constexpr double kForwardGain = 30;
// A leaf in 16 bits with no exponential and no recurrence rounds only a few times.
inline constexpr double kPlainGain = 10;
// Backward subtracts nearly equal numbers in every softmax and normalisation.
inline constexpr double kBackwardGain = 200;
// On top of those, for code that is many modules deep with nothing recorded between them.
inline constexpr double kOpaqueGain = 10;
// On top again after a first fault, whose error is structured and is multiplied more than rounding is.
inline constexpr double kSecondFaultGain = 10;
// A twin whose weights are nudged by one unit tracks harmless error to within about 3 times.
inline constexpr double kNoiseGain = 10;
// In 16 bits the full gain would let an unrelated tensor pass. Errors that large are not multiplied as much: they
// average over many roundings, and saturate. So the tolerance is at most kLargeError + kLargeGain * incoming.
inline constexpr double kLargeError = 0.2;
inline constexpr double kLargeGain = 6;
// A function with no weights, such as ReLU, can drop most of the signal and keep the error: up to this many times.
inline constexpr double kMostSignalLoss = 10;
// A leaf may read what is not among its arguments, such as a cache, so it is allowed this share of the worst error.
inline constexpr double kUnseenInputs = 0.1;
// With more leaves than this unseen since the last tensor, the code in between counts as opaque.
inline constexpr size_t kMostUnseenLeaves = 2;
// The same for fused code. Matrix products are mostly stored, so its leaves are cheap ones: norms and activations.
inline constexpr size_t kMostFusedLeaves = 5;

// In 16 bits those gains would pass most faults. There the error that rounding typically gives a place is estimated,
// and a tensor is at fault past the second of these multiples of it. Past the first it may be.
inline constexpr double kDoubtfulGain = 1.7;
inline constexpr double kSureGain = 2.6;
// Typically code passes on the worst error so far, and adds one unit. An error of many units sits in a few outliers and
// can double: in the forward pass from the first of these sizes on, and in backward from the second.
inline constexpr double kDoublingUnits = 8;
inline constexpr double kDoublingUnitsInBackward = 32;
// An update's error lies along the activations, and so moves them more than its size says.
inline constexpr double kDriftGain = 3;
// Two ways to write one formula round in other places, and add this many units.
inline constexpr double kRewrittenUnits = 1.25;
// A softmax turns its scores' rounding into a relative error. It is this share of the queries' times the keys' rms.
inline constexpr double kScoreRounding = 0.5;

// Standard deviations of what the outputs' rounding does to the loss. Many, since neighbouring values round alike.
inline constexpr double kLossDeviations = 8;

// Steps without detail. A sketch's error is a leap at this many times the most that its place has lately had.
inline constexpr double kLeapGain = 30;
inline constexpr double kLeapGainIn16Bits = 5;
// Where the runs had the same bits until there, or one run's code has just changed.
inline constexpr double kLeastLeapGain = 10;
inline constexpr double kLeastLeapGainIn16Bits = 3;
// On top of those, for gradients, whose errors vary more from batch to batch.
inline constexpr double kGradientLeapGain = 1.5;
// And again for those and the loss, where nothing has changed and the runs have drifted: among thousands of steps, one
// sample that lies between the two runs' decision boundaries can outweigh the rest of its batch.
inline constexpr double kHardBatchGain = 2.5;
// "Lately": the most that a place has had falls by this factor in each step, and counts once it rests on so many.
inline constexpr double kLevelDecay = 0.99;
inline constexpr int64_t kStepsOfHistory = 3;
// What another order of sums gives in float32.
inline constexpr double kLeastLevel = 50 * kFloat32Unit;
// Further apart than this, two sketches are of other layouts, or of runs that have nothing left in common.
inline constexpr double kUnrelatedSketches = 0.5;
// A gradient this much smaller than the model's typical one is measured against that size.
inline constexpr double kCancelledSketch = 0.03;
// The most that a flipped near-tie gives: to an activation after a choice of experts, and to a parameter's gradient.
inline constexpr double kFlippedChoice = 0.3;
inline constexpr double kFlippedGradient = 0.6;
// What rounding does to a tensor's norm: these shares of a unit, and of its error.
inline constexpr double kStretchOfUnit = 0.4;
inline constexpr double kStretchOfError = 0.1;
// A loss is measured against its recent size, which falls by no more than this in a step.
inline constexpr double kLossDecay = 0.95;
// The share of its outputs' error that a mean loss keeps.
inline constexpr double kLossOfOutputs = 0.3;
// A difference is a common factor if taking that out leaves less than this share of it.
inline constexpr double kRestOfFactor = 0.3;

// Sizes of tensors.

// A sum of this few values can cancel to nearly nothing by chance.
inline constexpr int64_t kFewValues = 4;
// With fewer cells in a grid, noise and a common factor look alike.
inline constexpr double kFewestCells = 12;
// Noise stops averaging out at about this many values, so a tensor of this size stands for any large one.
inline constexpr int64_t kManyValues = 256;
// A common factor is a fault at this many times what noise along the tensor would give.
inline constexpr double kScaleGain = 10;
inline constexpr double kScaleGainIn16Bits = 7;

// Near-ties: values on either side of a kink, such as ReLU's, or of a choice, such as top-k's.

// A forward error e flips a share of about e of them, each by its whole size: an error of sqrt(e).
inline constexpr double kManyFlipsGain = 4;
// One flip among n values is an error of 1/sqrt(n), and has a chance of n e. It passes G sqrt(e) once in G^2 times.
inline constexpr double kOneFlipGain = 100;
// Updates like sign(g) flip where the gradient is within its error of zero, which is an error of about 2 sqrt(e).
inline constexpr double kSignFlipGain = 10;

// Differences that leave no trace.

// A fault shows in the gradient of the next parameter at about its own size. This share of that is no trace.
inline constexpr double kFaintTrace = 0.1;
// A difference has healed if the next few tensors are this much closer. A residual branch dilutes one far less.
inline constexpr double kHealed = 1e-3;
inline constexpr size_t kHealingTensors = 4;

// Gradients and updates.

// A gradient this much smaller than the model's typical one is mostly what is left of cancelling terms.
inline constexpr double kCancelledGradient = 0.01;
// Vectors cancel more often: a key's bias, or a bias before a normalisation, has a gradient of pure rounding.
inline constexpr double kCancelledVectorGradient = 0.1;
// Two whole gradients, or two updates, that are further apart than this are not the same in any precision. Muon, which
// orthogonalises in bfloat16, can turn any error in a gradient into this much.
inline constexpr double kCoarsestMatch = 0.05;
// Rounding to float32 leaves one token's last hidden state within this, even in a deep model.
inline constexpr double kPositionNoise = 1e-4;
// The size of a whole model's update, as grids estimate it, is only this good.
inline constexpr double kUpdateSizeError = 0.15;
// A float32 norm of many values is only this good, and that of a whole model's gradients over ranks ten times less.
inline constexpr double kNormError = 1e-4;
inline constexpr double kReducedNormError = 1e-3;

// Weights and batches.

// Independent draws from one distribution are 1.4 apart, so at half of that two tensors have little in common.
inline constexpr double kUnrelatedValues = 0.7;
// Weights that are further apart than this have parted, by a fault or by amplified rounding.
inline constexpr double kPartedWeights = 100 * kFloat32Unit;
// Grids of two layouts measure one difference to within a few times, unless one of them is blind to it.
inline constexpr double kGridsDisagree = 100;
// A model's 16-bit output can keep its bits for some steps by luck. Its first difference is then no larger than this.
inline constexpr double kFirstSlip = 3e-4;

// Two ways to compute one value can agree for some steps by luck. They then part in a few values, which gives no more
// than this share of a unit.
inline constexpr double kSlippedShare = 0.25;

// Resolution: the smallest error that is sure to be seen in a step.

// Values held to a tolerance below this would have shown any setting that matters.
inline constexpr double kSharpResolution = 1e-3;
// A step counts as judged while a fault of this size would show, or one not much larger than in the first step.
inline constexpr double kUsefulResolution = 0.01;
inline constexpr double kResolutionGrowth = 2;
// Past this an unrelated tensor would pass.
inline constexpr double kNoResolution = 1.2;

}  // namespace traindiff
