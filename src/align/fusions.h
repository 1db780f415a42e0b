// One tensor in one run that is several in the other, as a fused QKV projection is three.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "align/indexed_step.h"

namespace traindiff {

struct Fusion {
  std::string whole;
  std::vector<std::string> parts;
  bool whole_in_b = false;
};

// Takes them out of the two lists of unpaired parameters. Parts that hold other values count only if `by_shape`.
std::vector<Fusion> take_fusions(std::vector<const Parameter*>& a, std::vector<const Parameter*>& b, bool by_shape);

// Owns parameters that each stand for the parts of a fusion. Only their statistics mean anything, as with any pieces.
class FusedParameters {
 public:
  const Parameter& add(const std::vector<const Parameter*>& parts);

 private:
  template <typename Get>
  const Fingerprint* joined(const std::vector<const Parameter*>& parts, Get get);
  const Event* with_tensor(const Event* event, const Fingerprint* tensor);

  std::deque<Parameter> parameters_;
  std::deque<Event> events_;
  std::deque<Fingerprint> tensors_;
};

}  // namespace traindiff
