// What all JSON output has in common.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>

#include "trace/event.h"

namespace traindiff {

using Json = nlohmann::ordered_json;

inline constexpr int kSchema = 1;
// Many parsers read every number as a double, which would change a larger integer, such as a hash or a seed.
inline constexpr int64_t kLargestExactInteger = int64_t{1} << 53U;

inline Json real_json(double real) {
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real > 0 ? "Inf" : "-Inf";
  return real;
}

inline Json value_json(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* real = std::get_if<double>(&value)) return real_json(*real);
  const auto* integer = std::get_if<int64_t>(&value);
  if (integer && -kLargestExactInteger <= *integer && *integer <= kLargestExactInteger) return *integer;
  return to_string(value);
}

// ASCII, whatever bytes the strings hold. It ends with a newline.
inline std::string dumped(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace traindiff
