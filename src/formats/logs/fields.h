// The fields of one JSON object, which make one row.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/logs/entries.h"

namespace traindiff::logs {

struct Field {
  Entries::Name* name;
  std::optional<Number> number;
  std::string text;  // only of a label
};

inline bool is_label(const Key& key) { return key.meaning >= Meaning::run && key.meaning <= Meaning::tag; }

// Into the open row.
void put_fields(const std::vector<Field>& fields, Entries& entries);

// Nearly every line of JSON Lines is an object of numbers and plain words, and this reads such a line ten times as fast
// as the JSON library. False for any other line.
bool read_flat_object(std::string_view line, Entries& entries, std::vector<Field>& fields);

}  // namespace traindiff::logs
