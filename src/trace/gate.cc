#include "trace/gate.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>

#include "privacy/command_line.h"
#include "privacy/error_text.h"
#include "privacy/known_errors.h"
#include "privacy/names.h"
#include "privacy/values.h"
#include "privacy/withheld.h"
#include "strings/ascii.h"
#include "strings/split.h"

namespace traindiff {
namespace {

using privacy::Secrets;

// They hold a module's or a parameter's name, which must be spelt as in its events.
constexpr auto kDottedNames = std::to_array<std::string_view>(
    {"@aliases", "@copy_of", "@head", "@key", "@largest", "@model", "@module", "@parameter"});
// The recorder's own hashes and ids, which look like tokens.
constexpr auto kOwnHashes = std::to_array<std::string_view>(
    {"@cuts", "@first", "@hash", "@inputs", "@rows", "@sketch", "@span", "@state", "@weights"});
constexpr auto kSectionsOfHashes = std::to_array<std::string_view>({"code", "library", "source"});

std::string gated_name(const Event& event, const Secrets& secrets) {
  return event.kind == Kind::mesh ? privacy::safe_name(event.name, secrets, privacy::kNameDigits)
                                  : privacy::safe_dotted_name(event.name, secrets);
}

std::string gated_slot(const Event& event, const Secrets& secrets) {
  // Sums are matched with their tensor's event by its slot.
  const double of = event.kind == Kind::sequences ? number(event.attributes, "@of").value_or(0) : 0;
  switch (of >= 1 && of <= static_cast<double>(kLastKind) ? static_cast<Kind>(of) : event.kind) {
    case Kind::batch:
    case Kind::input:
    case Kind::input_gradient:
      return privacy::safe_slot(event.slot, /*starts_with_argument=*/true, secrets);
    case Kind::output:
    case Kind::output_gradient:
    case Kind::recomputed_output:
    case Kind::watch:
      return privacy::safe_slot(event.slot, /*starts_with_argument=*/false, secrets);
    default:
      return privacy::safe_name(event.slot, secrets, privacy::kNameDigits);
  }
}

std::string gated_text(const Event& event, std::string_view key, const std::string& value, const Secrets& secrets) {
  if (!key.starts_with('@')) {
    return event.kind == Kind::rendezvous ? privacy::safe_variable(key, value, secrets)
                                          : privacy::safe_setting(key, value);
  }
  if (event.kind == Kind::environment && key == "@value") {
    if (event.name == "variable") return privacy::safe_variable(event.slot, value, secrets);
    if (is_one_of(event.name, kSectionsOfHashes)) return value;
  }
  if (key == "@message") return privacy::safe_message(value, secrets);
  if (key == "@guard") return privacy::safe_guard(value, secrets);
  if (key == "@arguments") return privacy::safe_arguments(value);
  if (is_one_of(key, kOwnHashes)) return value;
  if (key == "@names") {
    std::vector<std::string> names = split(value, "\n", /*keep_empty=*/true);
    for (std::string& name : names) {
      const size_t start = name.starts_with('<') || name.starts_with('>') ? 1 : 0;
      name = name.substr(0, start) + privacy::safe_dotted_name(std::string_view(name).substr(start), secrets);
    }
    return fmt::format("{}", fmt::join(names, "\n"));
  }
  return is_one_of(key, kDottedNames) ? privacy::safe_dotted_name(value, secrets)
                                      : privacy::safe_name(value, secrets, privacy::kNameDigits);
}

// 0 for a fraction.
size_t whole_digits(const Value& value) {
  const auto* integer = std::get_if<int64_t>(&value);
  const double size = std::abs(integer != nullptr ? static_cast<double>(*integer) : std::get<double>(value));
  if (!std::isfinite(size) || size != std::floor(size)) return 0;
  return fmt::formatted_size("{:.0f}", size);
}

std::optional<Value> gated_value(const Event& event, std::string_view key, const Value& value, const Secrets& secrets) {
  if (const auto* given = std::get_if<std::string>(&value)) {
    std::string safe = gated_text(event, key, *given, secrets);
    return safe == *given ? std::nullopt : std::optional<Value>(std::move(safe));
  }
  if (key.starts_with('@') || std::holds_alternative<bool>(value) ||
      !privacy::is_secret_number(key, whole_digits(value)))
    return std::nullopt;
  return std::string(privacy::kMask);
}

// What an error is known for is found out while its text is still whole.
Event with_error_recognized(Event failure) {
  Attributes& facts = failure.attributes;
  const auto get = [&](const char* key) { return text(facts, key).value_or(""); };
  const std::string cause = get("@cause");
  const std::string_view known =
      privacy::known_error(fmt::format("{}: {}\n{}\n{}", failure.name, get("@message"), cause, get("@stack")));
  if (!known.empty()) facts.try_emplace("@known", std::string(known));
  if (!cause.empty()) facts["@cause"] = cause.substr(0, cause.find(':'));
  if (facts.contains("@own") && !facts.contains("@known") && !get("@message").empty())
    facts["@message"] = std::string(privacy::kMask);
  return failure;
}

// As in `scaling[default]`, a dictionary's key is the user's text and no name in the code.
std::string gated_key(const std::string& key, const Secrets& secrets) {
  const size_t open = key.find('[');
  const size_t close = key.find(']', open);
  if (close == std::string::npos) return privacy::safe_dotted_name(key, secrets);
  return fmt::format("{}[{}]{}", privacy::safe_dotted_name(key.substr(0, open), secrets),
                     privacy::safe_setting("", key.substr(open + 1, close - open - 1)),
                     privacy::safe_dotted_name(key.substr(close + 1), secrets));
}

std::optional<Event> gated_fields(const Event& event, const Secrets& secrets) {
  std::optional<Event> safe;
  const auto changed = [&]() -> Event& { return safe ? *safe : safe.emplace(event); };
  if (std::string name = gated_name(event, secrets); name != event.name) changed().name = std::move(name);
  if (std::string slot = gated_slot(event, secrets); slot != event.slot) changed().slot = std::move(slot);
  for (const auto& [key, value] : event.attributes) {
    if (auto other = gated_value(event, key, value, secrets)) changed().attributes[key] = std::move(*other);
    if (key.starts_with('@')) continue;
    if (std::string other = gated_key(key, secrets); other != key) {
      auto entry = changed().attributes.extract(key);
      entry.key() = std::move(other);
      changed().attributes.insert(std::move(entry));
    }
  }
  return safe;
}

}  // namespace

Header gated(Header header, const Secrets& secrets) {
  if (const auto command = text(header.attributes, "command"))
    header.attributes["command"] = privacy::safe_command(*command, secrets);
  // The rest is ids, versions and the recorder's own options.
  if (const auto script = text(header.attributes, "script"))
    header.attributes["script"] = privacy::safe_name(*script, secrets, privacy::kNameDigits);
  return header;
}

Closing gated(Closing closing, const Secrets& secrets) {
  const bool is_type =
      closing.reason == Closing::Reason::exception &&
      std::ranges::all_of(closing.detail, [](char each) { return is_alphanumeric(each) || each == '_'; });
  closing.detail = is_type ? privacy::safe_name(closing.detail, secrets, privacy::kNameDigits)
                           : privacy::safe_message(closing.detail, secrets);
  return closing;
}

std::optional<Event> gated(const Event& event, const Secrets& secrets) {
  if (event.kind != Kind::failure) return gated_fields(event, secrets);
  // The script may have loaded secrets into its variables since the file was begun.
  const Event failure = with_error_recognized(event);
  return gated_fields(failure, Secrets::of_this_process()).value_or(failure);
}

}  // namespace traindiff
