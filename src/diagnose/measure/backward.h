// Walks the backward pass: activations' gradients in the order they were made, then the parameters'.
#pragma once

#include <optional>

#include "align/step_pair.h"
#include "diagnose/measure/agreement.h"
#include "diagnose/measure/noise.h"
#include "diagnose/measure/spans.h"

namespace traindiff {

struct StepMeasurements;

struct GradientPlace {
  TensorPair tensors;
  const CallPair* call = nullptr;
  bool of_input = false;
  Span span;  // where fused code made it
};

// A gradient of an activation that rounding does not explain. Only the first is one, unless b is fed a's.
struct BackwardDifference {
  const PassPair* pass = nullptr;
  GradientPlace place;
  Incoming incoming;
  Agreement before;                             // the forward pass and all earlier gradients
  bool underflows = false;                      // in float16, under the lower of two loss scales
  std::optional<GradientPlace> in_terms_since;  // from there on, each rank has had only a term of the gradient
};

struct GradientDifference {
  const ParameterPair* pair = nullptr;
  Gap gap;
  Incoming incoming;
  bool is_located = false;  // its module's own code was seen, with the gradient of its output
};

// Sets `activation_gradients_apart` and `backward`.
void measure_activation_gradients(StepMeasurements& m);
// Sets `parameter_gradients`.
void measure_parameter_gradients(StepMeasurements& m);

// With a factor on b's loss taken out.
TensorPair without_factor(TensorPair gradient, double factor, const PassPair& pass);

// Only PyTorch does.
inline bool shows_inputs_gradients(const CallPair& call) {
  return !call.a->operators.empty() && !call.b->operators.empty();
}

}  // namespace traindiff
