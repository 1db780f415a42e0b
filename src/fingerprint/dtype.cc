#include "fingerprint/dtype.h"

#include <array>

namespace traindiff {
namespace {

struct Facts {
  std::string_view name;
  size_t size;
  double rounding_unit;
};

// In the order of DType's numbers, which start at 1.
constexpr std::array<Facts, static_cast<size_t>(DType::boolean)> kFacts = {{
    {"float64", 8, 0x1p-53},
    {"float32", 4, 0x1p-24},
    {"bfloat16", 2, 0x1p-8},
    {"float16", 2, 0x1p-11},
    {"float8_e4m3fn", 1, 0x1p-4},
    {"float8_e5m2", 1, 0x1p-3},
    {"complex128", 16, 0x1p-53},
    {"complex64", 8, 0x1p-24},
    {"int64", 8, 0},
    {"int32", 4, 0},
    {"int16", 2, 0},
    {"int8", 1, 0},
    {"uint64", 8, 0},
    {"uint32", 4, 0},
    {"uint16", 2, 0},
    {"uint8", 1, 0},
    {"bool", 1, 0},
}};

const Facts& facts(DType dtype) { return kFacts.at(static_cast<size_t>(dtype) - 1); }

}  // namespace

std::string_view dtype_name(DType dtype) { return facts(dtype).name; }

std::optional<DType> dtype_from_name(std::string_view name) {
  for (size_t index = 0; index < kFacts.size(); ++index) {
    if (kFacts[index].name == name) return static_cast<DType>(index + 1);
  }
  return std::nullopt;
}

std::optional<DType> dtype_from_number(uint64_t number) {
  if (number < 1 || number > kFacts.size()) return std::nullopt;
  return static_cast<DType>(number);
}

size_t element_size(DType dtype) { return facts(dtype).size; }

bool is_floating(DType dtype) { return facts(dtype).rounding_unit > 0; }

double rounding_unit(DType dtype) { return facts(dtype).rounding_unit; }

}  // namespace traindiff
