// The tensors that both runs have in a forward pass, in order, each with the code that made it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "align/step_pair.h"
#include "diagnose/measure/spans.h"

namespace traindiff {

struct Place {
  const TensorPair* tensors = nullptr;
  const CallPair* call = nullptr;  // null for a watched tensor
  bool is_output = false;
  const CallPair* maker = nullptr;  // the call whose own code made it; null for the script's
  size_t since_a = 0;               // the times of the place before it
  size_t since_b = 0;
  Span span;                // where fused code made it
  bool is_suspect = false;  // once it differs, `maker` is the `SpanBlame` of that span

  const Gap& gap() const { return tensors->gap; }
  bool is_leaf_output() const { return is_output && call->is_leaf() && span.empty(); }

  // The gap's error, or 1 where it is no matter of degree.
  double error() const { return gap().measured() && !gap().nonfinite_differs && !gap().integers ? gap().error : 1; }

  // The root's name stands for a script that calls its model's parts itself.
  std::optional<std::string_view> maker_name() const;
};

// "the output of encoder.0 (Linear)"
std::string tensor_text(const Place& place);

std::vector<Place> forward_places(const PassPair& pass);

// The nearest call above one of a's that has a partner; null if there is none.
const CallPair* paired_above(const PassPair& pass, const Call& call);

// The leaves without a partner that one run called between the place before and this one.
std::vector<const Call*> unpaired_before(const PassPair& pass, const Place& place, bool in_b);

}  // namespace traindiff
