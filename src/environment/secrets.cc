#include "environment/secrets.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "trace/split.h"

namespace traindiff::environment {
namespace {

// At the end of a word of the name, so that `apikey` counts and `tokenizer`, `max_tokens` and `keypoints` don't.
constexpr auto kSecretEndings = std::to_array<std::string_view>(
    {"AUTH",   "AUTHORIZATION", "BEARER",  "CERT",      "COOKIE",     "CRED",   "CREDENTIAL", "CREDENTIALS",
     "CREDS",  "KEY",           "KEYS",    "PASS",      "PASSPHRASE", "PASSWD", "PASSWORD",   "PRIVATE",
     "SECRET", "SECRETS",       "SESSION", "SIGNATURE", "TOKEN",      "WEBHOOK"});
constexpr auto kSecretWords = std::to_array<std::string_view>({"DSN", "OTP", "PAT", "PW", "PWD", "SK"});

constexpr auto kTokenStarts = std::to_array<std::string_view>(
    {"AIza", "AKIA", "ASIA", "eyJ", "gho_", "ghp_", "ghs_", "github_pat_", "glpat-", "hf_", "sk-", "xox"});
// A token's random part is at least this long, and a word or a version seldom is.
constexpr size_t kShortestToken = 16;

constexpr std::string_view kNameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
constexpr std::string_view kValueEnds = " \t\n\"',;&)]}";

bool looks_like_token(std::string_view word) {
  const auto has = [](std::string_view part, int (*is_of_class)(int)) {
    return std::ranges::any_of(part, [&](unsigned char each) { return is_of_class(each) != 0; });
  };
  const bool is_marked =
      std::ranges::any_of(kTokenStarts, [&](std::string_view start) { return word.starts_with(start); });
  if (word.starts_with("_Z")) return false;  // a C++ symbol
  if (is_marked && word.size() >= kShortestToken && (has(word, isdigit) || has(word, isupper))) return true;
  // A class such as Qwen2ForCausalLM has a digit too, but seldom three.
  return std::ranges::any_of(split<std::string_view>(word, "_-"), [&](std::string_view part) {
    return part.size() >= kShortestToken && has(part, isalpha) &&
           std::ranges::count_if(part, [](unsigned char each) { return isdigit(each) != 0; }) >= 3;
  });
}

bool is_secret_flag(const std::string& word) {
  return word.starts_with('-') && word.find_first_not_of(kNameCharacters) == std::string::npos && is_secret_name(word);
}

// Where the value is that follows the name which ends at `end`: name=value, 'name': 'value', or --name value.
std::pair<size_t, size_t> value_after(const std::string& text, size_t end, bool is_flag) {
  const size_t start = std::min(text.find_first_not_of(" =:,\"'", end), text.size());
  const std::string_view between = std::string_view(text).substr(end, start - end);
  const bool is_assigned = between.find_first_of("=:") != std::string_view::npos;
  if (between.empty() || (!is_assigned && (!is_flag || text[start] == '-'))) return {end, end};
  const bool is_quoted = between.back() == '"' || between.back() == '\'';
  return {start,
          std::min(is_quoted ? text.find(between.back(), start) : text.find_first_of(kValueEnds, start), text.size())};
}

using Spans = std::vector<std::pair<size_t, size_t>>;

void find_in_addresses(const std::string& text, Spans& hidden) {
  for (size_t at = 0; (at = text.find("://", at)) != std::string::npos;) {
    at += 3;
    const size_t end = std::min(text.find_first_of(" \t\n\"'", at), text.size());
    const std::string_view address = std::string_view(text).substr(at, end - at);
    if (const size_t query = address.find('?'); query != std::string::npos) hidden.emplace_back(at + query + 1, end);
    if (const size_t user = address.rfind('@'); user != std::string::npos) hidden.emplace_back(at, at + user);
  }
}

void find_by_words(const std::string& text, Spans& hidden) {
  for (size_t at = 0; (at = text.find_first_of(kNameCharacters, at)) != std::string::npos;) {
    const size_t end = std::min(text.find_first_not_of(kNameCharacters, at), text.size());
    const std::string word = text.substr(at, end - at);
    if (looks_like_token(word)) {
      hidden.emplace_back(at, end);
    } else if (is_secret_name(word)) {
      hidden.push_back(value_after(text, end, word.starts_with('-') || upper(word) == "BEARER"));
    }
    at = end;
  }
}

}  // namespace

std::string upper(std::string text) {
  for (char& each : text) each = static_cast<char>(std::toupper(static_cast<unsigned char>(each)));
  return text;
}

bool is_secret_name(const std::string& name) {
  const std::vector<std::string> words = split(upper(name), "_-.0123456789");
  const auto is_secret = [](const std::string& word) {
    return std::ranges::count(kSecretWords, word) > 0 ||
           std::ranges::any_of(kSecretEndings, [&](std::string_view ending) { return word.ends_with(ending); });
  };
  return name != "PWD" &&
         (std::ranges::any_of(words, is_secret) || (!words.empty() && words.back() == "PIN" && name != "--pin"));
}

Scrubber::Scrubber(const VariableValues& variables, const std::vector<std::string>& arguments) {
  for (const auto& [name, value] : variables) {
    if (value.size() >= kShortestSecret && is_secret_name(name)) secrets_.push_back(value);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    if (equals != std::string::npos && is_secret_name(arguments[i].substr(0, equals)))
      secrets_.push_back(arguments[i].substr(equals + 1));
    if (i > 0 && is_secret_flag(arguments[i - 1]) && !arguments[i].starts_with('-')) secrets_.push_back(arguments[i]);
  }
  std::erase_if(secrets_, [](const std::string& secret) { return secret.size() < kShortestSecret; });
}

// All is sought in the text as it was, since one mask could cut another secret into parts that look harmless.
std::string Scrubber::scrubbed(const std::string& text) const {
  Spans hidden;
  for (const std::string& secret : secrets_) {
    for (size_t at = 0; (at = text.find(secret, at)) != std::string::npos; ++at)
      hidden.emplace_back(at, at + secret.size());
  }
  find_in_addresses(text, hidden);
  find_by_words(text, hidden);
  std::ranges::sort(hidden);
  std::string shown;
  size_t done = 0;
  for (const auto& [start, end] : hidden) {
    if (start == end) continue;
    if (start > done || shown.empty()) shown.append(text, done, start - done).append(kMasked);
    done = std::max(done, end);
  }
  return shown.append(text, done);
}

std::vector<std::string> Scrubber::scrubbed_command(std::vector<std::string> words) const {
  for (size_t i = words.size(); i-- > 0;) {
    const bool is_value = i > 0 && is_secret_flag(words[i - 1]) && !words[i].starts_with('-');
    words[i] = is_value ? std::string(kMasked) : scrubbed(words[i]);
  }
  return words;
}

}  // namespace traindiff::environment
