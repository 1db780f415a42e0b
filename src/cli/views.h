// Where a report of `diff` or `check` goes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "diagnose/details.h"

namespace traindiff {

class Views {
 public:
  // --json, --markdown and --html.
  static std::vector<Option> options();

  // Throws InputError before any work is done, if the page could not be written or would replace something else.
  Views(const Arguments& arguments, std::vector<std::string> names);

  // Null unless a page is wanted.
  Details* details() { return page_ ? &details_ : nullptr; }

  // Gives the exit status.
  int show(const Report& report) const;

 private:
  const Arguments& arguments_;
  std::vector<std::string> names_;
  std::optional<std::string> page_;
  Details details_;
};

}  // namespace traindiff
