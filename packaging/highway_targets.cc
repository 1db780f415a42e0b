// The part of Highway that is not in its headers and that the kernel needs: which instruction sets may run.

#include <hwy/targets.h>

namespace hwy {

// Each target needs the features that Highway's set_macros-inl.h compiles it with, and those of the ones below it.
// The compiler's test includes whether the system saves the wider registers.
int64_t SupportedTargets() {
  __builtin_cpu_init();
  int64_t targets = HWY_STATIC_TARGET;
  if (!__builtin_cpu_supports("ssse3")) return targets;
  targets |= HWY_SSSE3;
  if (!__builtin_cpu_supports("x86-64-v2") || !__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul")) {
    return targets;
  }
  targets |= HWY_SSE4;
  if (!__builtin_cpu_supports("x86-64-v3")) return targets;
  targets |= HWY_AVX2;
  return __builtin_cpu_supports("x86-64-v4") ? targets | HWY_AVX3 : targets;
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
