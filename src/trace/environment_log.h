// What a process ran with, step by step, from its `environment` events.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "trace/event.h"

namespace traindiff {

using Facts = std::map<std::string, Attributes, std::less<>>;  // by key; each has a `@value`

// At one step. docs/format.md lists the sections.
struct Environment {
  std::map<std::string, Facts, std::less<>> sections;

  const Facts& section(std::string_view name) const;
  // Empty if there is no such fact.
  std::string value(std::string_view section_name, std::string_view key) const;
};

std::string value_of(const Attributes& fact);

class EnvironmentLog {
 public:
  // Moves the step's `environment` events here.
  void take_from(Step& step);

  // Lets go of its own changes if they are the other's, as those of one machine's ranks are.
  void share_with(EnvironmentLog& other);

  bool empty() const { return changes_->empty(); }
  Environment at(int64_t step = std::numeric_limits<int64_t>::max()) const;

  struct Change {
    int64_t step = 0;
    std::string section;
    std::string key;
    Attributes fact;  // without `@value` if it is gone

    bool operator==(const Change&) const = default;
  };
  const std::vector<Change>& changes() const { return *changes_; }

 private:
  std::shared_ptr<std::vector<Change>> changes_ = std::make_shared<std::vector<Change>>();
  bool is_shared_ = false;
};

}  // namespace traindiff
