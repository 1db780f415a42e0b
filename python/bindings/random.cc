#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstring>

#include "random/portable.h"

namespace nb = nanobind;

namespace traindiff {
namespace {

constexpr int64_t kValuesAtOnce = int64_t{1} << 16;

nb::object portable_uniform(uint64_t seed, const std::string& parameter, double bound, int64_t count) {
  nb::object bytes = nb::steal(PyByteArray_FromStringAndSize(nullptr, count * static_cast<Py_ssize_t>(sizeof(float))));
  if (!bytes.is_valid()) throw nb::python_error();
  auto* out = reinterpret_cast<float*>(PyByteArray_AsString(bytes.ptr()));
  for (int64_t first = 0; first < count; first += kValuesAtOnce) {
    const streams::Draw draw{{streams::Law::uniform, -bound, bound}, std::min(kValuesAtOnce, count - first)};
    std::ranges::copy(streams::portable(seed, parameter, draw, first), out + first);
  }
  return bytes;
}

}  // namespace

void bind_random(nb::module_& module) { module.def("portable_uniform", &portable_uniform); }

}  // namespace traindiff
