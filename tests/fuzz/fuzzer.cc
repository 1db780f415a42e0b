// libFuzzer's entry. TRAINDIFF_FUZZ_TARGET names the target. `fuzzer --plain A B` prints a seed for `recording`.
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "targets.h"

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  if (*count != 4 || std::string_view((*words)[1]) != "--plain") return 0;
  std::cout << traindiff::fuzz::plain_recordings((*words)[2], (*words)[3]) << std::flush;
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const char* const name = std::getenv("TRAINDIFF_FUZZ_TARGET");
  static const traindiff::fuzz::Target target = traindiff::fuzz::targets().at(name != nullptr ? name : "");
  target({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
