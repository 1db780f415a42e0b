// The fast pass, in float32. It has 16 lanes on every instruction set, so all of them add in the same order.
// Highway includes this file once for each instruction set.
#if defined(TRAINDIFF_KERNEL_FLOAT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAINDIFF_KERNEL_FLOAT_INL_H
#undef TRAINDIFF_KERNEL_FLOAT_INL_H
#else
#define TRAINDIFF_KERNEL_FLOAT_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "fingerprint/elements.h"
#include "fingerprint/kernel.h"
#include "fingerprint/kernel_double-inl.h"
#include "fingerprint/keys.h"

HWY_BEFORE_NAMESPACE();
namespace traindiff::HWY_NAMESPACE {

using Floats = hn::CappedTag<float, kGridSide>;
using Words = hn::RebindToUnsigned<Floats>;
using Hashes = hn::RebindToUnsigned<Doubles>;
inline constexpr int kFloatLanes = hn::MaxLanes(Floats());
inline constexpr int kFloatParts = kGridSide / kFloatLanes;

// Where float16 is converted in software, its Inf and NaN come out as numbers above its largest.
inline constexpr float kLargestFloat16 = 65504;
// Memory is read this far ahead, into the second-level cache, which can have more requests under way than the first.
inline constexpr int kPrefetchBytes = 16384;
inline constexpr int kSecondLevel = 2;

HWY_INLINE hn::Vec<Floats> load_floats(const float* from) { return hn::LoadU(Floats(), from); }

HWY_INLINE hn::Vec<Floats> load_floats(const BFloat16* from) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), &from->bits);
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}

HWY_INLINE hn::Vec<Floats> load_floats(const Float16* from) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), &from->bits);
  return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves));
}

// Lanes that add up to the sum of bits x key.
HWY_INLINE hn::Vec<Hashes> hash_products(hn::Vec<Floats> x, const uint32_t* keys) {
  const auto even = hn::MulEven(hn::BitCast(Words(), x), hn::Load(Words(), keys));
#if HWY_TARGET == HWY_SCALAR
  return even;
#else
  const auto odd = hn::BitCast(Words(), hn::ShiftRight<32>(hn::BitCast(Hashes(), x)));
  return hn::Add(even, hn::MulEven(odd, hn::LoadU(Words(), keys + 1)));
#endif
}

// Adds 1 where `bits` are those of +0 or -0. It is done in integers, since the floating-point units are the busiest.
HWY_INLINE hn::Vec<Words> count_zeros(hn::Vec<Words> counts, hn::Vec<Words> bits) {
  const auto magnitude = hn::Set(Words(), 0x7FFFFFFF);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Two instructions, where the portable form takes four.
  const auto is_zero = _mm512_testn_epi32_mask(bits.raw, magnitude.raw);
  return {_mm512_mask_add_epi32(counts.raw, is_zero, counts.raw, hn::Set(Words(), 1).raw)};
#else
  return hn::Sub(counts, hn::VecFromMask(Words(), hn::Eq(hn::And(bits, magnitude), hn::Zero(Words()))));
#endif
}

// The constructors are written out: GCC compiles implicit ones without this file's instruction set.
struct FloatBand {
  HWY_INLINE FloatBand() : min(hn::Set(Floats(), INFINITY)), max(hn::Neg(min)), zeros(hn::Zero(Words())) {
#pragma GCC unroll 16
    for (auto& part : squares) part = hn::Zero(Floats());
  }

  hn::Vec<Floats> min, max;
  hn::Vec<Words> zeros;
  hn::Vec<Floats> squares[kFloatParts];
};

struct FloatRow {
  HWY_INLINE FloatRow() : hash(hn::Zero(Hashes())) {
#pragma GCC unroll 16
    for (int part = 0; part < kFloatParts; ++part) sums[part] = squares[part] = hn::Zero(Floats());
  }

  hn::Vec<Hashes> hash;
  hn::Vec<Floats> sums[kFloatParts];
  hn::Vec<Floats> squares[kFloatParts];
};

// Adds 16 columns, or in a row's last group only the first `count`.
template <bool kPartial, typename T>
HWY_INLINE void add_group(const T* data, const ColumnKeys& keys, int column, int count, FloatRow& row,
                          FloatBand& band) {
  const Floats d;
#pragma GCC unroll 16
  for (int part = 0; part < kFloatParts; ++part) {
    const int lane = part * kFloatLanes;
    auto x = load_floats(data + lane);
    if constexpr (kPartial) {
      const auto inside = hn::Lt(hn::Iota(d, 0), hn::Set(d, static_cast<float>(count - lane)));
      band.min = hn::IfThenElse(inside, hn::Min(band.min, x), band.min);
      band.max = hn::IfThenElse(inside, hn::Max(band.max, x), band.max);
      band.zeros = count_zeros(band.zeros, hn::BitCast(Words(), hn::IfThenElse(inside, x, hn::Set(d, 1))));
      x = hn::IfThenElseZero(inside, x);
    } else {
      band.min = hn::Min(band.min, x);
      band.max = hn::Max(band.max, x);
      band.zeros = count_zeros(band.zeros, hn::BitCast(Words(), x));
    }
    row.sums[part] = hn::Add(row.sums[part], hn::Xor(x, hn::Load(d, keys.signs + column + lane)));
    row.squares[part] = hn::MulAdd(x, x, row.squares[part]);
    row.hash = hn::Add(row.hash, hash_products(x, keys.keys + column + lane));
  }
}

// Writes the row's 16 sums to `lanes` and returns its hash. Memory up to `end` may be read.
template <typename T>
HWY_INLINE uint64_t add_row(const T* data, int columns, const T* end, int64_t ahead, const ColumnKeys& keys,
                            FloatBand& band, float* lanes) {
  FloatRow row;
  int column = 0;
  for (; column + kGridSide <= columns; column += kGridSide) {
    __builtin_prefetch(data + ahead + column, /*write=*/0, kSecondLevel);
    add_group<false>(data + column, keys, column, kGridSide, row, band);
  }
  if (const int rest = columns - column) {
    const T* group = data + column;
    T copy[kGridSide] = {};
    if (end - group < kGridSide) group = static_cast<const T*>(std::memcpy(copy, group, rest * sizeof(T)));
    add_group<true>(group, keys, column, rest, row, band);
  }

#pragma GCC unroll 16
  for (int part = 0; part < kFloatParts; ++part) {
    hn::Store(row.sums[part], Floats(), lanes + part * kFloatLanes);
    band.squares[part] = hn::Add(band.squares[part], row.squares[part]);
  }
  return total(row.hash);
}

HWY_INLINE void to_doubles(const float* lanes, hn::Vec<Doubles> (&out)[kDoubleParts]) {
#pragma GCC unroll 16
  for (int part = 0; part < kDoubleParts; ++part) out[part] = load_doubles(lanes + part * kDoubleLanes);
}

// Adds nothing and returns false if the band has values that float32 can't sum: not finite, huge or all tiny.
template <typename T>
HWY_NOINLINE bool add_in_floats(const Band& band, const ColumnKeys keys, SampleSums& sample) {
  const Floats d;
  FloatBand totals;
  const T* data = static_cast<const T*>(band.data);
  const T* end = data + std::max<int64_t>(0, (band.rows - 1) * band.row_stride) + band.columns;
  constexpr int kPrefetchElements = kPrefetchBytes / sizeof(T);
  const int64_t ahead = band.rows > 1 && band.row_stride > band.columns
                            ? band.row_stride * (1 + (kPrefetchElements - 1) / band.columns)
                            : kPrefetchElements;
  HWY_ALIGN float lanes[kBandRows][kGridSide];
  uint64_t hash = 0;
  for (int row = 0; row < band.rows; ++row) {
    hash += row_key(band.first_row + row) *
            add_row(data + row * band.row_stride, band.columns, end, ahead, keys, totals, lanes[row]);
  }

  HWY_ALIGN float squares[kGridSide];
#pragma GCC unroll 16
  for (int part = 0; part < kFloatParts; ++part) hn::Store(totals.squares[part], d, squares + part * kFloatLanes);
  hn::Vec<Doubles> wide[kDoubleParts];
  to_doubles(squares, wide);
  const double sum_squares = sum_lanes(wide);
  const float min = hn::GetLane(hn::MinOfLanes(d, totals.min));
  const float max = hn::GetLane(hn::MaxOfLanes(d, totals.max));
  const float peak = std::max(-min, max);
  if (!std::isfinite(sum_squares) || (peak > 0 && peak < kTinyFloat)) return false;
  if (std::is_same_v<T, Float16> && peak > kLargestFloat16) return false;

  for (int row = 0; row < band.rows; ++row) {
    to_doubles(lanes[row], wide);
    add_to_cells(wide, band.first_row + row, sample);
  }
  Sums& sums = sample.sums;
  sums.hash += hash;
  sums.zeros += hn::GetLane(hn::SumOfLanes(Words(), totals.zeros));
  sums.sum_squares += sum_squares;
  sums.min = std::min<double>(sums.min, min);
  sums.max = std::max<double>(sums.max, max);
  return true;
}

}  // namespace traindiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
