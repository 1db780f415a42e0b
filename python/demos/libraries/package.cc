// A package's own library, which needs libdemomath.
#include <cstdint>

extern "C" float demomath_product(float x, float y);

extern "C" void multiply(const float* x, const float* y, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = demomath_product(x[i], y[i]);
}
