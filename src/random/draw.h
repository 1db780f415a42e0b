// What is asked of a generator.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "fingerprint/fingerprint.h"

namespace traindiff::streams {

enum class Law : uint8_t { uniform, normal };

// Uniform from `first` up to `second`, or normal with the mean `first` and the deviation `second`.
struct Distribution {
  Law law = Law::uniform;
  double first = 0;
  double second = 1;
};

struct Draw {
  Distribution distribution;
  int64_t count = 0;
  DType dtype = DType::float32;  // one of kDrawTypes
};

inline constexpr DType kDrawTypes[] = {DType::float64, DType::float32, DType::bfloat16, DType::float16};

// An initialiser of torch.nn.init, with its default arguments.
struct Initialiser {
  std::string_view name;
  size_t fewest_axes;
  Distribution (*distribution)(const Shape& shape);
};
const std::vector<Initialiser>& initialisers();

// The nearest value of that type. A 16-bit one is reached through float32, as in the frameworks.
double rounded(double value, DType dtype);

}  // namespace traindiff::streams
