#include <fmt/format.h>

#include <algorithm>

#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

bool is_tied(const Parameter& parameter) { return parameter.names().size() > 1; }

// A tie in one run is a parameter more in the other.
bool judge_tying(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  for (const ParameterPair& pair : step.parameters) {
    const bool tied_b = is_tied(*pair.b);
    if (is_tied(*pair.a) == tied_b) continue;
    const Parameter& tied = tied_b ? *pair.b : *pair.a;
    const auto& spare = tied_b ? step.only_a : step.only_b;
    const auto copy = std::ranges::find_if(spare, [&](const Parameter* other) {
      return element_count(other->weight().shape) == element_count(tied.weight().shape);
    });
    if (copy == spare.end()) continue;
    const std::vector<std::string> names = tied.names();
    Finding finding = inquiry.finding("model.structure", Phase::setup, tied_b ? (*copy)->name : names[1]);
    finding.summary = fmt::format("{} and {} are one tied tensor in {}, and two in {}.", names[0], names[1],
                                  letter(tied_b), letter(!tied_b));
    finding.evidence = {{"a", tied_b ? "untied" : "tied"}, {"b", tied_b ? "tied" : "untied"}};
    finding.fix = tied_b ? fmt::format("give {} a parameter of its own in b.", names[1])
                         : fmt::format("set {} = {} in b, after any move, copy or load that replaces parameters.",
                                       names[1], names[0]);
    inquiry.ledger.add(finding);
    return true;
  }
  return false;
}

bool judge_shapes(Inquiry& inquiry) {
  bool found = false;
  for (const ParameterPair& pair : inquiry.step.parameters) {
    if (pair.weight.fit == Gap::Fit::grids) continue;
    const std::string a = shape_text(pair.a->weight().shape);
    const std::string b = shape_text(pair.b->weight().shape);
    // Plain slices have the shape of the whole only where the other run showed it.
    if (a == b || (pair.weight.measured() && pair.a->weight().pieces != pair.b->weight().pieces)) continue;
    Finding finding = inquiry.finding("model.structure", Phase::setup, pair.a->name);
    finding.summary = fmt::format("{} is {} in a and {} in b.", pair.a->name, a, b);
    finding.evidence = {{"a", a}, {"b", b}};
    finding.fix = "build b's model with a's sizes.";
    inquiry.ledger.add(finding);
    found = true;
  }
  return found;
}

// Parameters that no gradient reaches may be unused. If they are used, the forward pass will show it.
std::vector<const Parameter*> trained(const std::vector<const Parameter*>& parameters) {
  std::vector<const Parameter*> result;
  std::ranges::copy_if(parameters, std::back_inserter(result),
                       [](const Parameter* parameter) { return parameter->gradient() != nullptr; });
  return result;
}

int64_t size(const std::vector<const Parameter*>& parameters) {
  int64_t total = 0;
  for (const Parameter* parameter : parameters) total += element_count(parameter->weight().shape);
  return total;
}

bool judge_extra(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  // A run that was stopped before it recorded its weights lacks none.
  if ((step.only_a.empty() && step.only_b.empty()) || (step.parameters.empty() && !step.complete())) return false;
  const std::vector<const Parameter*> only_a = trained(step.only_a);
  const std::vector<const Parameter*> only_b = trained(step.only_b);
  // As many numbers in other tensors, such as a fused projection against three, may be the same model.
  const bool differs = size(only_a) != size(only_b) && step.complete();
  const bool in_b = differs ? size(only_b) > size(only_a) : step.only_a.empty();
  const auto& extra = differs ? (in_b ? only_b : only_a) : (in_b ? step.only_b : step.only_a);
  const Parameter& first = *extra.front();
  Finding finding = inquiry.finding("model.structure", Phase::setup, first.name);
  finding.count = static_cast<int64_t>(extra.size());
  finding.run = side(in_b);
  finding.summary = fmt::format("{} has the parameter {} {}, and {} has no counterpart to it.", letter(in_b),
                                first.name, shape_text(first.weight().shape), letter(!in_b));
  finding.evidence = {{"only_a", size(step.only_a)}, {"only_b", size(step.only_b)}};
  if (!differs) {
    finding.fix = "if it has one under another name, pair them with --map.";
    inquiry.ledger.note(finding, "unpaired");
    return false;
  }
  finding.fix =
      first.name.ends_with("bias")
          ? fmt::format("build that layer with bias={} in b.", in_b ? "False" : "True")
          : fmt::format("{} that layer in b, or pair it with --map if it has another name.", in_b ? "remove" : "add");
  inquiry.ledger.add(finding);
  return true;
}

}  // namespace

void judge_structure(Inquiry& inquiry) {
  inquiry.faulted |= judge_shapes(inquiry) || judge_tying(inquiry) || judge_extra(inquiry);
}

}  // namespace traindiff
