// Decides what the members of a family are to each other: from their starting values, held against the other run's.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "align/name_map.h"
#include "align/ranks/families.h"

namespace traindiff::ranks {

struct Arrangement {
  enum class Form : uint8_t { copies, slices, separate };
  Form form = Form::copies;
  size_t count = 1;                    // of slices, or of separate parameters
  std::map<int64_t, size_t> place_of;  // which of those each rank holds
  Shape whole;                         // what the slices make
  std::string slicing;                 // the label of the guess that places them; empty if none does
  std::string order;                   // their places, if those are not the ranks' own

  size_t place(const Member& member) const;
};

// The other run's side of a comparison. `check` has none.
struct Guide {
  const std::vector<Family>& families;
  const NameMap& map;
  bool is_b = false;  // whether the run that is being arranged is
};

// What is decided at a model's first step is kept: later, copies that have drifted would look like slices.
class Arrangements {
 public:
  // Makes one family of weights that stages share.
  void tie(std::vector<Family>& families, const Guide* guide);
  void decide(const std::vector<Family>& families, const Ranks& ranks, const Guide* guide);
  void forget();

  const Arrangement& of(const Family& family) const { return known_.at(family.name); }

  // A module or a parameter that is one rank's own expert gets that rank's place: "experts.0@1.up.weight".
  std::string with_place(std::string name, int64_t rank) const;

 private:
  void find_experts(const std::vector<Family>& families);

  std::map<std::string, Arrangement, std::less<>> known_;
  std::map<std::string, std::string, std::less<>> ties_;     // the earlier stage's name by the later one's
  std::map<std::string, std::string, std::less<>> experts_;  // by a module's name, one of its separate families
};

}  // namespace traindiff::ranks
