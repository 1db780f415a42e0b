// One run's weights in every reading that its ranks allow, for the other run to find its own among.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "align/ranks/families.h"

namespace traindiff::ranks {

class Inventory {
 public:
  struct Item {
    const Family* family = nullptr;
    Fingerprint weight;
    size_t parts = 1;  // more if it is the family's members taken together
  };

  explicit Inventory(const std::vector<Family>& families);

  // With the same values in the same places.
  std::vector<const Item*> copies_of(const Fingerprint& weight) const;
  // With the same values in any places; whole tensors first. Null if there is none.
  const Item* holding(const Fingerprint& values) const;
  // The single members, of families that have this name but for stages' and layers' numbers.
  std::vector<const Item*> named_like(std::string_view name) const;
  // How many single members have this shape.
  size_t count(const Shape& shape) const;

 private:
  std::deque<Item> items_;
  std::multimap<uint64_t, const Item*> by_size_;
  std::multimap<std::string, const Item*> by_name_;
};

// The first holder of each.
std::vector<Holder> first_holders(const std::vector<const Member*>& members);

// The members as pieces of one tensor.
Fingerprint taken_together(const std::vector<const Member*>& members);

}  // namespace traindiff::ranks
