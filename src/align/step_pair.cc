#include "align/step_pair.h"

#include <algorithm>
#include <unordered_map>

#include "align/calls.h"
#include "align/samples.h"

namespace traindiff {
namespace {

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
    const Parameter& x = parameter;
    const Parameter& y = *other->second;
    const bool transposed = partner->second.transposed;
    const auto gap = [&](const Fingerprint* first, const Fingerprint* second, double scale_a = 1, double scale_b = 1) {
      return first != nullptr && second != nullptr
                 ? std::optional(measure(*first, *second, transposed, 1 / scale_a, 1 / scale_b))
                 : std::nullopt;
    };
    pairs.push_back({&x, &y, transposed, measure(x.weight(), y.weight(), transposed),
                     gap(x.gradient(), y.gradient(), step.a.loss_scale, step.b.loss_scale),
                     gap(x.applied_gradient(), y.applied_gradient(), x.applied_scale(), y.applied_scale()),
                     gap(x.updated, y.updated)});
  }
  return pairs;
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

StepPair pair_step(int64_t index, const IndexedStep& a, const IndexedStep& b, const Names& names) {
  StepPair pair{.index = index, .a = a, .b = b, .passes = pair_micro_batches(a, b)};
  if (!pair.detailed()) return pair;
  for (PassPair& pass : pair.passes) pair_calls(pass, names, a.loss_scale, b.loss_scale);
  pair.parameters = pair_parameters(pair, &IndexedStep::parameters, names);
  pair.buffers = pair_parameters(pair, &IndexedStep::buffers, names);
  pair.only_a = left_over(a.parameters, pair.parameters, &ParameterPair::a);
  pair.only_b = left_over(b.parameters, pair.parameters, &ParameterPair::b);
  return pair;
}

}  // namespace traindiff
