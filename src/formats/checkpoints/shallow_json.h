// JSON from a checkpoint, within the limits of size and depth.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "formats/checkpoints/file.h"
#include "formats/limits.h"
#include "trace/reader.h"

namespace traindiff::checkpoints {

// Throws InputError.
inline nlohmann::json shallow_json(const Extent& bytes) {
  const std::string text = bytes.text();
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    } else if (text[at] == '}' || text[at] == ']') {
      depth -= depth > 0 ? 1 : 0;
    } else if ((text[at] == '{' || text[at] == '[') && ++depth > kDeepestNesting) {
      throw InputError(
          fmt::format("{} has JSON that is nested deeper than the limit of {}.", bytes.file->name(), kDeepestNesting));
    }
  }
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    bytes.file->refuse(fmt::format("its JSON is not valid: {:.200}", error.what()));
  }
}

}  // namespace traindiff::checkpoints
