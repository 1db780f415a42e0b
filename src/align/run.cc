#include "align/run.h"

namespace traindiff {

std::optional<Step> Run::next() {
  while (!ended_ && !past_range_) {
    std::optional<Step> step = reader_.next();
    ended_ = !step;
    if (!step) break;
    steps_in_file_ = step->index + 1;
    past_range_ = step->index >= range_.end || (step->index == range_.end - 1 && step->complete);
    if (!range_.contains(step->index)) continue;
    ++steps_;
    return step;
  }
  return std::nullopt;
}

void Run::drain() {
  while (next()) {
  }
}

bool Run::whole() const {
  if (past_range_) return true;
  const std::optional<Closing>& closing = reader_.closing();
  return closing && !reader_.damage() && closing->reason != Closing::Reason::recorder_failed;
}

}  // namespace traindiff
