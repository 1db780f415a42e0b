// Turns on flush-to-zero when it is loaded, as a library does that GCC 12 or older has linked with -ffast-math.
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace {

[[gnu::constructor]] void flush_subnormals() {
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24));
#endif
}

}  // namespace
