// libdemomath, in two builds. One cuts its factors to 10 bits after the point, as TF32 does.
#include <bit>
#include <cstdint>

namespace {

float factor(float x) {
#ifdef SHORT_PRODUCTS
  return std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & ~uint32_t{0x1FFF});
#else
  return x;
#endif
}

}  // namespace

extern "C" float demomath_product(float x, float y) { return factor(x) * factor(y); }
