// Code that a compiler has fused: the calls that lie between one recorded tensor and those that it is computed from.
#pragma once

#include <array>
#include <string>
#include <unordered_map>
#include <vector>

#include "align/step_pair.h"

namespace traindiff {

struct Finding;

// In the order in which they began. Empty where one call's own code made the tensor.
using Span = std::vector<const CallPair*>;

// Those of a pass's tensors, or of its gradients.
class Spans {
 public:
  Spans(const PassPair& pass, bool of_gradients);

  // `maker` would have made it without fusion.
  Span of(const TensorPair& tensors, const CallPair* maker) const;

 private:
  void add_run(const PassPair& pass, bool of_gradients, bool is_b);

  std::array<std::unordered_map<size_t, Span>, 2> by_time_;  // of a and of b
};

// A span in one run, of the tensor or gradient that was recorded at this time.
std::vector<const Call*> fused_calls(const IndexedStep& step, size_t time);

// The innermost call that is or holds each of them; null for the script's code.
const Call* common_caller(const std::vector<const Call*>& calls);

size_t leaves_in(const Span& span);

// What can be said of where in a span a difference arises.
struct SpanBlame {
  const CallPair* call = nullptr;  // null for the script's code
  bool is_suspect = false;         // it is not the same in both runs; otherwise it only holds the whole span
};

// Adds the suspect to the span, if it is a caller whose code only the other run has.
SpanBlame blame_in(const StepPair& step, const PassPair& pass, Span& span, bool in_backward);

// "the code of norm (LayerNorm) and up (Linear), which the compiler has fused"
std::string span_text(const Span& span);
std::string span_text(const std::vector<const Call*>& calls);

// Names the suspect, if there is one, and gives the span as evidence.
void add_span(const Span& span, const SpanBlame& blame, Finding& finding);

}  // namespace traindiff
