#include "fingerprint/dtype.h"

#include <gtest/gtest.h>

#include "fingerprint/elements.h"

namespace traindiff {
namespace {

TEST(DType, NamesNumbersAndSizesAgree) {
  for (uint64_t number = 1; const auto dtype = dtype_from_number(number); ++number) {
    EXPECT_EQ(dtype_from_name(dtype_name(*dtype)), dtype);
    const size_t parts = real_dtype(*dtype) == *dtype ? 1 : 2;
    EXPECT_EQ(element_size(*dtype), parts * with_element_type(*dtype, [](auto element) { return sizeof element; }));
  }
  EXPECT_EQ(dtype_from_number(17), DType::boolean);
  EXPECT_EQ(dtype_from_number(0), std::nullopt);
  EXPECT_EQ(dtype_from_name("float"), std::nullopt);
}

TEST(DType, TheRoundingUnitIsHalfTheGapAboveOne) {
  EXPECT_EQ(1 + 2 * rounding_unit(DType::bfloat16), widen(BFloat16{0x3F81}));
  EXPECT_EQ(1 + 2 * rounding_unit(DType::float16), widen(Float16{0x3C01}));
  EXPECT_EQ(1 + 2 * rounding_unit(DType::float8_e4m3fn), widen(Float8E4M3{0x39}));
  EXPECT_EQ(1 + 2 * rounding_unit(DType::float8_e5m2), widen(Float8E5M2{0x3D}));
  EXPECT_TRUE(is_floating(DType::complex64));
  EXPECT_FALSE(is_floating(DType::int64));
}

}  // namespace
}  // namespace traindiff
