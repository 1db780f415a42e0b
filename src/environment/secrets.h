// Takes what may be a secret out of text that is to be recorded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "environment/variables.h"

namespace traindiff::environment {

inline constexpr std::string_view kMasked = "***";
// A shorter value is masked only where it follows its name: elsewhere it would be found in any text.
inline constexpr size_t kShortestSecret = 6;

// Of a variable or of a flag.
bool is_secret_name(const std::string& name);

std::string upper(std::string text);

class Scrubber {
 public:
  // It learns the values of the variables and the flags whose names suggest a secret.
  Scrubber(const VariableValues& variables, const std::vector<std::string>& arguments);

  // Masks those, what follows such a name, what looks like a token, and the password and the query of an address.
  std::string scrubbed(const std::string& text) const;

  // The same for each word of a command, and for the word after such a flag.
  std::vector<std::string> scrubbed_command(std::vector<std::string> words) const;

 private:
  std::vector<std::string> secrets_;
};

}  // namespace traindiff::environment
