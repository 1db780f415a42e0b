#include "formats/logs/fields.h"

#include <algorithm>

namespace traindiff::logs {
namespace {

constexpr size_t kLongestPlainString = 200;

// Each of these takes its part off the front of `rest`.
bool take_mark(std::string_view& rest, char mark) {
  if (!rest.starts_with(mark)) return false;
  rest.remove_prefix(rest.size() > 1 && rest[1] == ' ' ? 2 : 1);
  return true;
}

std::optional<std::string_view> take_plain_string(std::string_view& rest) {
  if (!rest.starts_with('"')) return std::nullopt;
  const size_t limit = std::min(rest.size(), kLongestPlainString);
  size_t end = 1;
  while (end < limit && rest[end] != '"' && rest[end] != '\\') ++end;
  if (end == limit || rest[end] != '"') return std::nullopt;
  const std::string_view text = rest.substr(1, end - 1);
  rest.remove_prefix(end + 1);
  return text;
}

bool take_value(std::string_view& rest, Entries& entries, Entries::Name& name, std::vector<Field>& fields) {
  if (const auto text = take_plain_string(rest)) {
    if (name.key.meaning == Meaning::other) return !entries.may_name_values(*text);
    fields.push_back({&name, std::nullopt, std::string(*text)});
    return is_label(name.key);
  }
  const std::optional<Number> number = leading_number(rest, Commas::end_it);
  if (!number) return false;
  rest.remove_prefix(number->length);
  if (name.key.meaning != Meaning::other) fields.push_back({&name, number});
  return !is_label(name.key);
}

}  // namespace

void put_fields(const std::vector<Field>& fields, Entries& entries) {
  std::string_view tag;
  for (const Field& field : fields) {
    if (field.name->key.meaning == Meaning::tag) tag = field.text;
    if (!field.text.empty()) entries.put_label(field.name->key, field.text);
    // Before any value, since a second step after one starts another row.
    if (field.number && !field.name->key.makes_series()) entries.put(*field.name, *field.number);
  }
  for (const Field& field : fields) {
    const bool is_tagged = field.name->key.meaning == Meaning::value && !tag.empty();
    if (!is_tagged && !field.name->key.makes_series()) continue;
    Entries::Name& name = is_tagged ? entries.name(tag) : *field.name;
    if (field.number) {
      entries.put(name, *field.number);
    } else {
      entries.put_blank(name);
    }
  }
}

bool read_flat_object(std::string_view line, Entries& entries, std::vector<Field>& fields) {
  fields.clear();
  if (!take_mark(line, '{')) return false;
  do {
    const auto key = take_plain_string(line);
    if (!key || !take_mark(line, ':') || !take_value(line, entries, entries.name(*key), fields)) return false;
  } while (take_mark(line, ','));
  return line == "}";
}

}  // namespace traindiff::logs
