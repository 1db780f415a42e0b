#include "fingerprint/kernel.h"

// The kernels keep vectors in arrays, which the scalable instruction sets don't allow. Those processors have NEON too.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fingerprint/kernel.cc"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

#include "fingerprint/kernel_double-inl.h"
#include "fingerprint/kernel_float-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traindiff::HWY_NAMESPACE {

bool try_in_floats(const Band& band, const ColumnKeys& keys, SampleSums& sample) {
  if (band.first_column % kGridSide != 0) return false;
  if (band.dtype == DType::float32) return add_in_floats<float>(band, keys, sample);
  if (band.dtype == DType::bfloat16) return add_in_floats<BFloat16>(band, keys, sample);
  return band.dtype == DType::float16 && add_in_floats<Float16>(band, keys, sample);
}

void add_band(const Band& band, SampleSums& sample) {
  const ColumnKeys keys = column_keys(sample.role, band.first_column - band.first_column % kGridSide);
  if (!try_in_floats(band, keys, sample)) add_in_doubles(band, keys, sample);
}

}  // namespace traindiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traindiff {

HWY_EXPORT(add_band);

void add_band(const Band& band, SampleSums& sample) { HWY_DYNAMIC_DISPATCH(add_band)(band, sample); }

}  // namespace traindiff
#endif
