// Element types, and what the noise model needs to know about each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace traindiff {

// The numbers are stored in recordings: add, never renumber.
enum class DType : uint8_t {
  float64 = 1,
  float32 = 2,
  bfloat16 = 3,
  float16 = 4,
  float8_e4m3fn = 5,
  float8_e5m2 = 6,
  complex128 = 7,
  complex64 = 8,
  int64 = 9,
  int32 = 10,
  int16 = 11,
  int8 = 12,
  uint64 = 13,
  uint32 = 14,
  uint16 = 15,
  uint8 = 16,
  boolean = 17,
};

// Names are PyTorch's and NumPy's: "float32", "bool".
std::string_view dtype_name(DType dtype);
std::optional<DType> dtype_from_name(std::string_view name);
std::optional<DType> dtype_from_number(uint64_t number);

size_t element_size(DType dtype);

// Complex types count as floating.
bool is_floating(DType dtype);

// The largest relative error of one rounding: 2^-24 for float32, 2^-8 for bfloat16. Zero for integers.
double rounding_unit(DType dtype);

}  // namespace traindiff
