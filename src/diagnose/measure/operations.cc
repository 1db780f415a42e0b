#include "diagnose/measure/operations.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>
#include <string_view>
#include <vector>

#include "finding/words.h"

namespace traindiff {
namespace {

using Operations = std::vector<const Event*>;

std::string source(const Event& operation) { return text(operation.attributes, "@source").value_or("an unknown line"); }

std::string arguments(const Event& operation) { return text(operation.attributes, "@arguments").value_or(""); }

// Whether the other run made the same values at any point, by whatever operators. So a fused operator and the several
// that it stands for meet again at their result.
bool agrees(const Event& operation, const Operations& others, const Incoming& incoming) {
  return std::ranges::any_of(others, [&](const Event* other) {
    if (element_count(other->tensor->shape) != element_count(operation.tensor->shape)) return false;
    const Gap gap = measure(Operand{{&*operation.tensor}}, Operand{{&*other->tensor}});
    return gap.same_bits ||
           (gap.fit == Gap::Fit::grids && !gap.integers && !gap.nonfinite_differs && !is_fault(gap, incoming));
  });
}

// The operators that the tensor comes from and that made values which the other run lacks, in the order they ran.
Operations suspects(const Operations& own, const Fingerprint& tensor, const Operations& others,
                    const Incoming& incoming) {
  const auto last = std::ranges::find_if(own, [&](const Event* each) { return each->tensor->hash == tensor.hash; });
  if (last == own.end()) return {};
  std::set<double> wanted{number((*last)->attributes, "@number").value_or(-1)};
  Operations found;
  for (auto each = std::make_reverse_iterator(last + 1); each != own.rend(); ++each) {
    const Event& operation = **each;
    if (!wanted.contains(number(operation.attributes, "@number").value_or(-1)) || agrees(operation, others, incoming))
      continue;
    found.push_back(&operation);
    std::istringstream inputs(text(operation.attributes, "@inputs").value_or(""));
    for (double input = 0; inputs >> input;) wanted.insert(input);
  }
  std::ranges::reverse(found);
  return found;
}

// A view that only one run takes is not where values part, unless nothing else is.
const Event* first_of(const Operations& operations) {
  const auto computes =
      std::ranges::find_if(operations, [](const Event* each) { return !each->attributes.contains("@view"); });
  return computes != operations.end() ? *computes : operations.empty() ? nullptr : operations.front();
}

std::string call_text(const Event& operation) {
  const std::string given = arguments(operation);
  return fmt::format("{}{} at {}", operation.name, given.empty() ? "" : "(" + given + ")", source(operation));
}

}  // namespace

std::string operation_text(const Event& operation) {
  return fmt::format("{} at {}", operation.name, source(operation));
}

bool blame_operation(const Place& place, const Incoming& incoming, Finding& finding) {
  // An opaque call has the operators of all the modules inside it, and those of the other run's call are its own alone.
  if (place.maker == nullptr || place.maker->a->opaque != place.maker->b->opaque) return false;
  const Operations& all_a = place.maker->a->operations;
  const Operations& all_b = place.maker->b->operations;
  const Operations in_a = suspects(all_a, place.tensors->a.front(), all_b, incoming);
  const Operations in_b = suspects(all_b, place.tensors->b.front(), all_a, incoming);
  if (in_a.empty() && in_b.empty()) return false;
  // Where both go on with the same operator on views that differ, the views are the difference.
  const Event* a = first_of(in_a);
  const Event* b = first_of(in_b);
  if (a != nullptr && b != nullptr && a->name == b->name && arguments(*a) == arguments(*b)) {
    a = in_a.front();
    b = in_b.front();
  }
  if (a == nullptr || b == nullptr) {
    finding.summary += fmt::format(" The first operator that differs is {}, which only {} runs.",
                                   call_text(a != nullptr ? *a : *b), letter(a == nullptr));
  } else if (call_text(*a) == call_text(*b)) {
    finding.summary += fmt::format(" The first operator whose result differs is {}.", call_text(*a));
  } else {
    finding.summary +=
        fmt::format(" The first operator that differs is {} in a, and {} in b.", call_text(*a), call_text(*b));
  }
  if (a != nullptr) finding.evidence.insert({{"operator_a", a->name}, {"source_a", source(*a)}});
  if (b != nullptr) finding.evidence.insert({{"operator_b", b->name}, {"source_b", source(*b)}});
  return true;
}

std::optional<std::pair<const Event*, const Event*>> sum_in_other_type(const CallPair& call) {
  static constexpr auto kSums = std::to_array<std::string_view>({"softmax", "sum", "mean", "var", "norm", "mm"});
  std::set<const Event*> taken;
  for (const Event* a : call.a->operations) {
    if (std::ranges::none_of(kSums, [&](std::string_view part) { return a->name.ends_with(part); })) continue;
    const auto b = std::ranges::find_if(call.b->operations, [&](const Event* other) {
      return other->name == a->name && other->slot == a->slot && other->tensor->shape == a->tensor->shape &&
             !taken.contains(other);
    });
    if (b == call.b->operations.end()) continue;
    taken.insert(*b);
    if (is_floating(a->tensor->dtype) && a->tensor->dtype != (*b)->tensor->dtype) return std::pair(a, *b);
  }
  return std::nullopt;
}

}  // namespace traindiff
