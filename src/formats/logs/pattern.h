// --pattern: the user's regular expression, whose groups say where the numbers are.
#pragma once

#include <re2/re2.h>

#include <string>
#include <string_view>
#include <vector>

#include "formats/logs/entries.h"

namespace traindiff::logs {

class PatternReader {
 public:
  // Throws InputError.
  PatternReader(const std::string& pattern, Entries& entries);

  // Says whether it matched.
  bool add(std::string_view line);

 private:
  Entries& entries_;
  RE2 expression_;
  std::vector<Entries::Name> names_;  // of each group
  std::vector<re2::StringPiece> groups_;
};

}  // namespace traindiff::logs
