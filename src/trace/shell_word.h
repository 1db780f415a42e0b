// Text as one word of a shell's command line.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace traindiff {

inline std::string shell_word(const std::string& word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) ||
           std::string_view("@%+=:,./_-").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string out = "'";
  for (const char letter : word) out += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return out + "'";
}

}  // namespace traindiff
