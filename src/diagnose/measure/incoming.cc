#include "diagnose/measure/incoming.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "diagnose/measure/layers.h"
#include "diagnose/measure/operators.h"

namespace traindiff {
namespace {

bool is_added(std::string_view name) { return name.find("bias") != std::string_view::npos || name.ends_with("mean"); }

}  // namespace

bool is_made_up_for(const StepMeasurements& m, const PassPair& pass, const Gap& batch) {
  // Gradients say nothing of a pass that has none.
  return (pass.trains() || m.step.a.backward_passes == 0) && batch.error > kBfloat16Unit &&
         m.has_no_effect(batch.error);
}

ForwardErrors::ForwardErrors(const StepMeasurements& m, const PassPair& pass) : worst(m.forward), m_(m), pass_(pass) {
  const StepPair& step = m.step;
  for (const auto* pairs : {&step.parameters, &step.buffers}) {
    for (const ParameterPair& pair : *pairs) {
      if (m.idle.contains(pair.a->name) || pair.weight.integers) continue;
      for (const std::string& name : pair.a->names()) {
        if (const CallPair* host = m.gradients.host(name)) {
          weights_[host->a->name].push_back(&pair);
        } else {
          worst.add(weight_gap(pair));
        }
      }
    }
  }
  // Nothing is known of weights that have no partner, except that they will have drifted as the others have.
  if (!step.only_a.empty()) worst.add(Incoming{.error = m.weight_error});
  for (const DataPair& data : pass.data) {
    const Gap& gap = data.tensors.gap;
    if (data.a->kind != Kind::batch || gap.same_bits || !gap.measured() || gap.integers || is_made_up_for(m, pass, gap))
      continue;
    // A batch has no grid. Its summaries give a lower bound, and a type's rounding is the least to expect.
    batch_error_ = std::max({batch_error_, gap.error, gap.unit, m.earlier_forward_error});
  }
  worst.add(Incoming{.error = batch_error_});
}

const Gap& ForwardErrors::weight_gap(const ParameterPair& pair) const {
  return pass_.a.front()->after_update && pair.updated ? *pair.updated : pair.weight;
}

Incoming ForwardErrors::of_weights(const CallPair& call, const Gap& output) const {
  Incoming incoming;
  const std::string a = text(*call.a->attributes, "@precision").value_or("");
  const std::string b = text(*call.b->attributes, "@precision").value_or("");
  // No type shows TF32, so its error is what tells that only one run uses it.
  if (a + b != "tf32") incoming.unit = std::max({incoming.unit, unit_of(a), unit_of(b)});
  const auto found = weights_.find(call.a->name);
  if (found == weights_.end()) return incoming;
  for (const ParameterPair* pair : found->second) {
    // Running statistics take no part in training.
    if (call.a->training() && call.b->training() && is_batch_norm(*call.a) && pair->a->key().starts_with("running_"))
      continue;
    Gap gap = weight_gap(*pair);
    // What is added counts by the size of the sum. A bias that starts at zero is otherwise all error.
    if (is_added(pair->a->key()) && output.rms() > gap.rms()) gap.error *= gap.rms() / output.rms();
    // A drift in the weights can lie along the output as well as across it.
    gap.scale = gap.error / 3;
    incoming.add(gap);
  }
  return incoming;
}

Incoming ForwardErrors::of_inputs(const CallPair& call, const Gap& output) const {
  Incoming incoming{.error = std::max(kUnseenInputs * worst.error, batch_error_), .unit = worst.unit};
  std::ptrdiff_t unknown =
      std::ranges::count_if(call.a->inputs, [](const Slot& slot) { return is_floating(slot.tensor->dtype); });
  for (const TensorPair& input : call.inputs) {
    if (input.gap.integers || (input.gap.fit != Gap::Fit::grids && !input.gap.same_bits)) continue;
    // An input that is worse than the worst was let pass as another form of the same thing, and excuses nothing.
    if (input.gap.error > worst.error) continue;
    --unknown;
    Gap gap = input.gap;
    if (!weights_.contains(call.a->name) && output.rms() > 0)
      gap.error *= std::clamp(gap.rms() / output.rms(), 1.0, kMostSignalLoss);
    incoming.add(gap);
  }
  if (unknown > 0 || call.a->fused_inputs() > 0) incoming.add(worst);
  return incoming;
}

Agreement ForwardErrors::inputs_and_weights(const CallPair& leaf) const {
  Agreement agreement;
  for (const TensorPair& input : leaf.inputs) {
    if (input.gap.error > worst.error && !input.gap.integers) {
      agreement.add_unpaired();  // it was let pass as another form of the same thing
    } else {
      agreement.add(input.gap);
    }
  }
  agreement.add_unpaired(std::max(leaf.a->inputs.size(), leaf.b->inputs.size()) - leaf.inputs.size());
  if (const auto found = weights_.find(leaf.a->name); found != weights_.end()) {
    for (const ParameterPair* pair : found->second) agreement.add(weight_gap(*pair));
  }
  for (const std::string_view name : m_.idle) {
    if (owner_of(name) == leaf.a->name) agreement.add_without_effect();
  }
  for (const auto& [call, unpaired] : {std::pair(leaf.a, &m_.step.only_a), std::pair(leaf.b, &m_.step.only_b)}) {
    for (const Parameter* parameter : *unpaired)
      agreement.add_unpaired(owner_of(parameter->name) == call->name ? 1 : 0);
  }
  return agreement;
}

void ForwardErrors::add(const Place& place) {
  worst.add(place.gap());
  if (!place.is_output || !worst.low_precision()) return;
  auto& [largest, second] = sizes_[place.call->a->parent];
  second = std::max(second, place.gap().rms());
  if (second > largest) std::swap(largest, second);
}

double ForwardErrors::typical_at(const Place& place, const Incoming& incoming) const {
  const CallPair* maker = place.maker;
  // Only PyTorch shows its operators, and only in a pass with gradients.
  if (!incoming.low_precision() || maker == nullptr || maker->a->operators.empty() || maker->b->operators.empty())
    return 0;
  std::string operators = maker->a->operators + maker->b->operators;
  for (const CallPair* fused : place.span) operators += fused->a->operators + fused->b->operators;
  // A fused kernel computes in float32 and rounds once, where eager code rounds after each operator.
  double units = maker->a->operators == maker->b->operators && !maker->compiled() ? 1 : kRewrittenUnits;
  const bool is_unseen = operators.find_first_not_of(' ') == std::string::npos && !pass_.trains();
  if (is_unseen || operators.find("Softmax") != std::string::npos || operators.find("Attention") != std::string::npos) {
    const auto found = sizes_.find(maker->a);
    // One projection may give the queries and the keys together. Without any, as in MultiheadAttention, they are not
    // seen.
    if (found == sizes_.end() && !is_unseen) return 0;
    const auto [largest, second] = found == sizes_.end() ? std::pair(0.0, 0.0) : found->second;
    units = std::max({units, kRewrittenUnits, kScoreRounding * largest * (second > 0 ? second : largest)});
  }
  const double drift = kDriftGain * std::max(m_.weight_error, of_weights(*maker, place.gap()).error);
  return passed_on(std::max({incoming.error, worst.error, drift}), incoming.unit, kDoublingUnits) +
         (units * incoming.unit);
}

Incoming ForwardErrors::at(const Place& place) const {
  Incoming incoming = place.is_leaf_output() && !m_.has_same_inputs ? of_inputs(*place.call, place.gap()) : worst;
  for (const CallPair* fused : place.span) {
    if (fused == place.maker) continue;
    const Incoming weights = of_weights(*fused, place.gap());
    const double both = incoming.error + weights.error;
    incoming.add(weights);
    incoming.error = both;
  }
  if (const CallPair* maker = place.maker) {
    const Incoming weights = of_weights(*maker, place.gap());
    const double both = incoming.error + weights.error;
    incoming.add(weights);
    // Code that casts to 16 bits and back turns an error e into whole steps of that type, in a share e/u of the values.
    incoming.error = casts(*maker->a) && casts(*maker->b) ? std::max(both, std::sqrt(both * kBfloat16Unit)) : both;
  }
  if ((place.is_output && place.call->opaque()) || pass_.calls.empty() || leaves_in(place.span) > kMostFusedLeaves ||
      unpaired_before(pass_, place, false).size() > kMostUnseenLeaves ||
      unpaired_before(pass_, place, true).size() > kMostUnseenLeaves) {
    incoming.gain = kForwardGain * kOpaqueGain;
  } else if (place.is_leaf_output() && incoming.low_precision() && is_plain(place.call->a->operators) &&
             is_plain(place.call->b->operators)) {
    incoming.gain = kPlainGain;
  }
  incoming.typical = typical_at(place, incoming);
  return incoming;
}

}  // namespace traindiff
