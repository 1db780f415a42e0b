#include "align/noise_floor.h"

#include <unordered_map>

namespace traindiff {
namespace {

// Calls `visit` with each gap, and with a's fingerprint that it is of.
template <typename Pair, typename Visit>
void for_each_gap(Pair& step, Visit visit) {
  for (auto& pass : step.passes) {
    for (auto& watch : pass.watches) visit(watch.gap, watch.a.parts.front());
    for (auto& call : pass.calls) {
      for (auto* tensors : {&call.inputs, &call.outputs, &call.input_gradients, &call.output_gradients}) {
        for (auto& pair : *tensors) visit(pair.gap, pair.a.parts.front());
      }
    }
  }
  for (auto* parameters : {&step.parameters, &step.buffers}) {
    for (auto& pair : *parameters) {
      if (pair.gradient) visit(*pair.gradient, pair.a->gradient());
      if (pair.applied) visit(*pair.applied, pair.a->applied_gradient());
      if (pair.updated) visit(*pair.updated, pair.a->updated);
    }
  }
}

}  // namespace

void add_noise_floor(StepPair& step, const StepPair& twin) {
  std::unordered_map<const Fingerprint*, double> errors;
  for_each_gap(twin, [&](const Gap& gap, const Fingerprint* tensor) {
    if (gap.fit == Gap::Fit::grids) errors[tensor] = gap.error;
  });
  for_each_gap(step, [&](Gap& gap, const Fingerprint* tensor) {
    if (const auto found = errors.find(tensor); found != errors.end()) gap.noise = found->second;
  });
}

}  // namespace traindiff
