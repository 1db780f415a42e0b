// The events of a job's forward and backward passes, as one process would have recorded them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "align/ranks/arrangement.h"

namespace traindiff::ranks {

class PassJoiner {
 public:
  // `by_sums`: samples are split in either run, so only their sums can tell them apart.
  PassJoiner(const Ranks& ranks, const Naming& naming, const Arrangements& arrangements, bool by_sums,
             std::vector<Event>& out)
      : ranks_(ranks), naming_(naming), arrangements_(arrangements), by_sums_(by_sums), out_(out) {}

  void add(uint32_t line);

 private:
  using Stage = std::vector<Peers>;
  using Timed = std::multimap<size_t, Event>;  // by the first rank's time

  std::string name_of(const Pass& pass, const Attributes& attributes, std::string_view own) const;
  void add_data(const Stage& stage, Kind kind, size_t first);
  void add_losses(const Stage& stage);
  void add_draws(const Pass& pass, Timed& forward);
  void add_calls(const Stage& stage, Timed& forward, Timed& backward);
  uint32_t open_root(const Line& line);
  void emit(Event event);

  const Ranks& ranks_;
  const Naming& naming_;
  const Arrangements& arrangements_;
  bool by_sums_;
  std::vector<Event>& out_;

  uint32_t line_ = 0;
  uint32_t calls_ = 0;
  uint32_t root_ = 0;  // the call that stands for a whole pipeline; 0 if there is none
  std::string root_operators_;
  std::map<std::string, Attributes> states_;  // of each generator, as the joined step last had them
};

}  // namespace traindiff::ranks
