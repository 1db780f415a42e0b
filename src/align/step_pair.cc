#include "align/step_pair.h"

#include <algorithm>
#include <unordered_map>

#include "align/calls.h"
#include "align/ranks/ranks.h"
#include "align/samples.h"
#include "align/threads.h"

namespace traindiff {
namespace {

// One matrix can drift this many times as far as the others; Adam moves float32 weights apart by less than the second.
constexpr double kDriftSpread = 3;
constexpr double kUnknownDrift = 1e-3;

ParameterPair measure_pair(const StepPair& step, const Parameter& x, const Parameter& y, bool transposed) {
  const auto gap = [&](const Fingerprint* first, const Fingerprint* second, double scale_a = 1, double scale_b = 1) {
    return first != nullptr && second != nullptr
               ? std::optional(measure(*first, *second, transposed, 1 / scale_a, 1 / scale_b))
               : std::nullopt;
  };
  return {&x,
          &y,
          transposed,
          measure(x.weight(), y.weight(), transposed),
          gap(x.gradient(), y.gradient(), step.a.loss_scale, step.b.loss_scale),
          gap(x.applied_gradient(), y.applied_gradient(), x.applied_scale(), y.applied_scale()),
          gap(x.updated, y.updated)};
}

std::vector<ParameterPair> pair_parameters(const StepPair& step, std::deque<Parameter> IndexedStep::* list,
                                           const Names& names) {
  const std::deque<Parameter>& a = step.a.*list;
  const std::deque<Parameter>& b = step.b.*list;
  std::unordered_map<std::string_view, const Parameter*> by_name;
  for (const Parameter& parameter : b) by_name[parameter.name] = &parameter;
  std::vector<ParameterPair> pairs;
  for (const Parameter& parameter : a) {
    const auto partner = names.parameters.find(parameter.name);
    const auto other = partner == names.parameters.end() ? by_name.end() : by_name.find(partner->second.name);
    if (other == by_name.end()) continue;
    pairs.push_back(measure_pair(step, parameter, *other->second, partner->second.transposed));
  }
  return pairs;
}

void pair_fusions(StepPair& step, const Names& names) {
  step.fused = std::make_shared<FusedParameters>();
  for (const Fusion& fusion : names.fusions) {
    auto& wholes = fusion.whole_in_b ? step.only_b : step.only_a;
    auto& others = fusion.whole_in_b ? step.only_a : step.only_b;
    const auto is_part = [&](const Parameter* each) { return std::ranges::count(fusion.parts, each->name) > 0; };
    std::vector<const Parameter*> parts;
    std::ranges::copy_if(others, std::back_inserter(parts), is_part);
    const auto whole = std::ranges::find(wholes, fusion.whole, &Parameter::name);
    if (whole == wholes.end() || parts.size() != fusion.parts.size()) continue;
    const Parameter& fused = step.fused->add(parts);
    step.parameters.push_back(fusion.whole_in_b ? measure_pair(step, fused, **whole, false)
                                                : measure_pair(step, **whole, fused, false));
    step.parameters.back().fused = true;
    wholes.erase(whole);
    std::erase_if(others, is_part);
  }
}

// Norms show almost nothing of how far two weights have drifted, so those are taken to have as the worst of the others.
void assume_drift(std::vector<ParameterPair>& pairs) {
  std::optional<double> worst;
  for (const ParameterPair& pair : pairs) {
    if (pair.weight.fit == Gap::Fit::grids && squeezed(pair.a->weight().shape).size() > 1)
      worst = std::max(worst.value_or(0), pair.weight.error);
  }
  for (ParameterPair& pair : pairs) {
    if (pair.weight.fit == Gap::Fit::norms && !pair.weight.same_bits)
      pair.weight.error = std::max(pair.weight.error, worst ? kDriftSpread * *worst : kUnknownDrift);
    if (pair.weight.fit == Gap::Fit::unrelated) pair.weight.error = 1;
  }
}

std::vector<const Parameter*> left_over(const std::deque<Parameter>& all, const std::vector<ParameterPair>& pairs,
                                        const Parameter* ParameterPair::* side) {
  std::unordered_map<const Parameter*, bool> paired;
  for (const ParameterPair& pair : pairs) paired[pair.*side] = true;
  std::vector<const Parameter*> rest;
  for (const Parameter& parameter : all) {
    if (!paired.contains(&parameter)) rest.push_back(&parameter);
  }
  return rest;
}

}  // namespace

bool ParameterPair::same_probes() const {
  return !transposed && !fused && number(a->start->attributes, "@slices") == number(b->start->attributes, "@slices");
}

bool StepPair::lacks_ranks() const { return parallel() && !(a.ranks->missing.empty() && b.ranks->missing.empty()); }

StepPair pair_step(int64_t index, const IndexedStep& a, const IndexedStep& b, const Names& names) {
  StepPair pair{.index = index, .a = a, .b = b, .passes = pair_micro_batches(a, b)};
  if (!pair.detailed()) return pair;
  in_parallel(pair.passes.size(), a.step().events.size(),
              [&](size_t pass) { pair_calls(pair.passes[pass], names, a.loss_scale, b.loss_scale, pair.parallel()); });
  pair.parameters = pair_parameters(pair, &IndexedStep::parameters, names);
  pair.buffers = pair_parameters(pair, &IndexedStep::buffers, names);
  pair.only_a = left_over(a.parameters, pair.parameters, &ParameterPair::a);
  pair.only_b = left_over(b.parameters, pair.parameters, &ParameterPair::b);
  if (!names.fusions.empty()) pair_fusions(pair, names);
  if ((pair.parallel() || pair.fused) && a.step().index > 0 && !a.builds_model()) assume_drift(pair.parameters);
  return pair;
}

}  // namespace traindiff
