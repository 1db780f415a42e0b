// Evenly spaced samples of a run of unknown length, in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace traindiff {

template <typename Sample, size_t kMost = 512>
class Thinned {
 public:
  void add(Sample sample) {
    if (seen_++ % stride_ == 0) kept_.push_back(std::move(sample));
    if (kept_.size() <= kMost) return;
    for (size_t i = 1; 2 * i < kept_.size(); ++i) kept_[i] = std::move(kept_[2 * i]);
    kept_.resize((kept_.size() + 1) / 2);
    stride_ *= 2;
  }
  const std::vector<Sample>& kept() const { return kept_; }
  int64_t seen() const { return seen_; }
  int64_t stride() const { return stride_; }

 private:
  std::vector<Sample> kept_;
  int64_t seen_ = 0;
  int64_t stride_ = 1;
};

}  // namespace traindiff
