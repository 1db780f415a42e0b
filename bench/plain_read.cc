// The yardstick of bench/kernel.py: the least that any pass over a tensor must do.
#include <cstddef>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plain_read.cc"
#include <hwy/foreach_target.h>  // must come before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace traindiff::HWY_NAMESPACE {

// Four independent sums, so that only memory limits it. `count` is a multiple of four vectors.
uint64_t sum_words(const uint64_t* words, size_t count) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<uint64_t> d;
  const size_t lanes = hn::Lanes(d);
  auto first = hn::Zero(d), second = first, third = first, fourth = first;
  for (size_t at = 0; at + 4 * lanes <= count; at += 4 * lanes) {
    first = hn::Add(first, hn::LoadU(d, words + at));
    second = hn::Add(second, hn::LoadU(d, words + at + lanes));
    third = hn::Add(third, hn::LoadU(d, words + at + 2 * lanes));
    fourth = hn::Add(fourth, hn::LoadU(d, words + at + 3 * lanes));
  }
  return hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(first, second), hn::Add(third, fourth))));
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace traindiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traindiff {

HWY_EXPORT(sum_words);
HWY_EXPORT(target_name);

extern "C" [[gnu::visibility("default")]] uint64_t plain_read(const void* data, size_t bytes) {
  return HWY_DYNAMIC_DISPATCH(sum_words)(static_cast<const uint64_t*>(data), bytes / sizeof(uint64_t));
}

extern "C" [[gnu::visibility("default")]] const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace traindiff
#endif
