// The ranks' parameters, sorted by stage and name.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "align/ranks/ranks.h"

namespace traindiff::ranks {

// A whole tensor: one rank's plain parameter, or the shards of one mesh.
struct Member {
  std::vector<Holder> holders;
  Fingerprint weight;

  const Holder& first() const { return holders.front(); }
};

// The members of a family may be copies, plain slices of one tensor, or experts with the same local name.
struct Family {
  std::string name;
  std::vector<Member> members;
  std::vector<std::string> aliases;
  std::vector<size_t> places;  // for each member, that of its content
  size_t contents = 0;         // how many different ones there are

  // Sets those two.
  void find_contents();
  // One member for each content.
  std::vector<const Member*> distinct() const;
  // An optimizer's own copy of a range of parameters takes no part in the backward pass.
  bool is_optimizers_copy() const;
};

// The job's names for what each rank names by itself.
class Naming {
 public:
  // Learns the step's stages and models, and gives its families in the order of the stages.
  std::vector<Family> find_families(const Ranks& ranks);

  std::string name(int64_t rank, std::string_view model, int stage, std::string_view own) const;
  std::string name(const Holder& holder, std::string_view own) const;

  // Whether stages have names in common, so that each name starts with its stage: "stage1.layers.0".
  bool numbers_stages() const { return numbers_stages_; }

 private:
  std::vector<Holder> find_holders(const Ranks& ranks);

  bool numbers_stages_ = false;
  std::map<int64_t, std::set<std::string, std::less<>>> models_;  // the prefixes that each rank has run
  std::set<std::pair<int64_t, std::string>> stages_;              // those that are a whole stage, with their rank
  std::map<int64_t, std::map<std::string, bool, std::less<>>>
      idle_;  // by rank and name: built there, but run elsewhere
};

// The name without its stage's number.
std::string_view within_stage(std::string_view name);

}  // namespace traindiff::ranks
