// One thread's share of a tile: a group of columns, in every 16th row or fewer. It compiles for the host too.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "fingerprint/cuda/launch.h"
#include "fingerprint/elements.h"
#include "fingerprint/keys.h"

#ifdef __CUDACC__
#define TRAINDIFF_DEVICE __device__ __forceinline__
#define TRAINDIFF_RARE __device__ __noinline__
#define TRAINDIFF_UNROLL _Pragma("unroll")
#define TRAINDIFF_UNROLL_4 _Pragma("unroll 4")
#else
#define TRAINDIFF_DEVICE inline
#define TRAINDIFF_RARE inline
#define TRAINDIFF_UNROLL
#define TRAINDIFF_UNROLL_4
#endif

namespace traindiff::cuda {

// A thread block's memory. A thread's rows and columns are the same modulo 16 in every tile, so it needs only one sum
// for each column of its group.
struct Shared {
  double lanes[kGroup][kThreads];
  Sums sums[kThreads];
  uint64_t row_keys[kTileRows];
  uint32_t row_signs[kTileRows];
  double folded[kThreads];
};

struct Share {
  int64_t start;   // from the job's data to the tile's first row
  int64_t column;  // the group's first among those held; below 0 where a shard starts inside the group
  int first_row;   // within the tile
  int rows;        // of the tile
  int row_step;
  int thread;
};

TRAINDIFF_DEVICE void merge(Sums& into, const Sums& other) {
  into.hash += other.hash;
  into.zeros += other.zeros;
  into.nans += other.nans;
  into.infs += other.infs;
  into.sum_squares += other.sum_squares;
  into.min = other.min < into.min ? other.min : into.min;
  into.max = other.max > into.max ? other.max : into.max;
}

TRAINDIFF_DEVICE int64_t column_offset(const Job& job, int64_t column) {
  int64_t offset = 0;
  int axis = 0;
  for (; axis + 1 < job.axis_count; ++axis) {
    offset += column % job.axes[axis].count * job.axes[axis].stride;
    column /= job.axes[axis].count;
  }
  return offset + column * job.axes[axis].stride;
}

struct Element {
  double value;
  uint64_t word;
};

TRAINDIFF_DEVICE Element element_at(const Job& job, int64_t offset) {
  return with_element_type(job.dtype, [&]<typename T>(T) {
    const auto wide = widen(static_cast<const T*>(job.data)[offset]);
    return Element{static_cast<double>(wide), hash_word(wide)};
  });
}

// In float64: any type, any value, and the columns at a tensor's edges.
TRAINDIFF_RARE void add_carefully(const Job& job, const Share share, Shared& shared) {
  Sums sums;
  for (int member = 0; member < kGroup; ++member) {
    const int64_t column = share.column + member;
    if (column < 0 || column >= job.columns) continue;
    const int64_t j = job.first_column + column;
    const int64_t start = share.start + column_offset(job, column);
    uint64_t hash = 0;
    double sum = 0;
    for (int row = share.first_row; row < share.rows; row += share.row_step) {
      const auto [value, word] = element_at(job, start + row * job.row_stride);
      hash += word * shared.row_keys[row];
      if (!std::isfinite(value)) {
        ++(value != value ? sums.nans : sums.infs);
        continue;
      }
      merge(sums, {.zeros = value == 0, .sum_squares = value * value, .min = value, .max = value});
      sum += (shared.row_signs[row] >> (j % kGridSide) & 1) != 0 ? -value : value;
    }
    sums.hash += hash * column_key(j);
    shared.lanes[member][share.thread] += column_sign(job.role, j) * sum;
  }
  merge(shared.sums[share.thread], sums);
}

TRAINDIFF_DEVICE float from_half(uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return widen(Float16{bits});
#endif
}

// `stride` is that of the columns. Aligned ones are contiguous, and start at a multiple of 16 bytes.
template <typename T, bool kAligned>
TRAINDIFF_DEVICE void load_group(const T* from, int64_t stride, float (&values)[kGroup]) {
  uint32_t words[sizeof(T) * kGroup / sizeof(uint32_t)];
  if constexpr (kAligned) {
#ifdef __CUDA_ARCH__
    TRAINDIFF_UNROLL
    for (int part = 0; part < sizeof(words) / sizeof(uint4); ++part) {
      const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(from) + part);
      words[4 * part] = loaded.x, words[4 * part + 1] = loaded.y;
      words[4 * part + 2] = loaded.z, words[4 * part + 3] = loaded.w;
    }
#else
    std::memcpy(words, from, sizeof(words));
#endif
  }
  TRAINDIFF_UNROLL
  for (int member = 0; member < kGroup; ++member) {
    if constexpr (std::is_same_v<T, float>) {
      values[member] = kAligned ? std::bit_cast<float>(words[member]) : from[member * stride];
    } else {
      const auto bits = static_cast<uint16_t>(kAligned ? words[member / 2] >> (16 * (member % 2))  //
                                                       : from[member * stride].bits);
      values[member] = std::is_same_v<T, Float16> ? from_half(bits) : widen(BFloat16{bits});
    }
  }
}

// In float32. Adds nothing and returns false for values that float32 can't sum: not finite, huge or all tiny.
template <typename T, bool kAligned>
TRAINDIFF_DEVICE bool add_quickly(const Job& job, const T* data, const Share& share, Shared& shared) {
  const uint64_t j = job.first_column + share.column;
  uint32_t keys[kGroup];
  uint32_t negative = 0;
  TRAINDIFF_UNROLL
  for (int member = 0; member < kGroup; ++member) {
    const uint32_t word = column_word(j >> 32, static_cast<uint32_t>(j) + member);
    keys[member] = word | 1;
    negative |= (word & 1) << member;
  }
  if (job.role == Role::batch) negative = 0;

  float sums[kGroup] = {};
  float squares = 0, min = INFINITY, max = -INFINITY;
  uint32_t zeros = 0;
  uint64_t hash = 0;
  const int64_t stride = job.axes[0].stride, row_stride = job.row_stride;
  TRAINDIFF_UNROLL_4
  for (int row = share.first_row; row < share.rows; row += share.row_step) {
    float values[kGroup];
    load_group<T, kAligned>(data + row * row_stride, stride, values);
    const uint32_t signs = (shared.row_signs[row] >> (j % kGridSide)) ^ negative;
    uint64_t row_hash = 0;
    float row_squares = 0;
    TRAINDIFF_UNROLL
    for (int member = 0; member < kGroup; ++member) {
      const float value = values[member];
      const auto bits = std::bit_cast<uint32_t>(value);
      sums[member] += std::bit_cast<float>(bits ^ (signs << (31 - member) & 0x80000000U));
      row_squares = fmaf(value, value, row_squares);
      min = fminf(min, value);
      max = fmaxf(max, value);
      zeros += value == 0 ? 1 : 0;
      row_hash += uint64_t{bits} * keys[member];
    }
    hash += row_hash * shared.row_keys[row];
    squares += row_squares;
  }

  const float peak = fmaxf(-min, max);
  if (!(squares < INFINITY) || (peak > 0 && peak < kTinyFloat)) return false;
  TRAINDIFF_UNROLL
  for (int member = 0; member < kGroup; ++member) shared.lanes[member][share.thread] += sums[member];
  merge(shared.sums[share.thread], {.hash = hash, .zeros = zeros, .sum_squares = squares, .min = min, .max = max});
  return true;
}

template <typename T>
TRAINDIFF_DEVICE bool try_quickly(const Job& job, const Share& share, Shared& shared) {
  const Job::ColumnAxis inner = job.axes[0];
  if (share.column < 0 || (job.axis_count > 1 ? share.column % inner.count : share.column) + kGroup > inner.count)
    return false;
  const T* data = static_cast<const T*>(job.data) + share.start + column_offset(job, share.column);
  const bool is_aligned =
      inner.stride == 1 && (reinterpret_cast<uintptr_t>(data) | job.row_stride * sizeof(T)) % 16 == 0;
  return is_aligned ? add_quickly<T, true>(job, data, share, shared) : add_quickly<T, false>(job, data, share, shared);
}

TRAINDIFF_DEVICE void add_share(const Job& job, const Share& share, Shared& shared) {
  if (share.first_row >= share.rows || share.column >= job.columns) return;
  const bool is_done = job.dtype == DType::float32    ? try_quickly<float>(job, share, shared)
                       : job.dtype == DType::bfloat16 ? try_quickly<BFloat16>(job, share, shared)
                       : job.dtype == DType::float16  ? try_quickly<Float16>(job, share, shared)
                                                      : false;
  if (!is_done) add_carefully(job, share, shared);
}

}  // namespace traindiff::cuda
