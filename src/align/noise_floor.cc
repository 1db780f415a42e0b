#include "align/noise_floor.h"

#include <map>
#include <utility>

namespace traindiff {
namespace {

// One of a's values: which of a parameter's it is, or with no parameter its time.
using Subject = std::pair<const Parameter*, size_t>;

// Calls `visit` with each gap, and with what it is of.
template <typename Pair, typename Visit>
void for_each_gap(Pair& step, Visit visit) {
  for (auto& pass : step.passes) {
    for (auto& watch : pass.watches) visit(watch.gap, Subject(nullptr, watch.time));
    for (auto& call : pass.calls) {
      for (auto* tensors : {&call.inputs, &call.outputs, &call.input_gradients, &call.output_gradients}) {
        for (auto& pair : *tensors) visit(pair.gap, Subject(nullptr, pair.time));
      }
    }
  }
  for (auto* parameters : {&step.parameters, &step.buffers}) {
    for (auto& pair : *parameters) {
      if (pair.gradient) visit(*pair.gradient, Subject(pair.a, 0));
      if (pair.applied) visit(*pair.applied, Subject(pair.a, 1));
      if (pair.updated) visit(*pair.updated, Subject(pair.a, 2));
    }
  }
}

}  // namespace

void add_noise_floor(StepPair& step, const StepPair& twin) {
  std::map<Subject, double> errors;
  for_each_gap(twin, [&](const Gap& gap, Subject subject) {
    if (gap.fit == Gap::Fit::grids) errors[subject] = gap.error;
  });
  for_each_gap(step, [&](Gap& gap, Subject subject) {
    if (const auto found = errors.find(subject); found != errors.end()) gap.noise = found->second;
  });
}

}  // namespace traindiff
