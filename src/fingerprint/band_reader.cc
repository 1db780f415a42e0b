#include "fingerprint/band_reader.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <ranges>
#include <type_traits>

#include "fingerprint/elements.h"
#include "fingerprint/keys.h"

namespace traindiff {
namespace {

template <typename T>
constexpr bool kIsFloat8 = std::is_same_v<T, Float8E4M3> || std::is_same_v<T, Float8E5M2>;

template <typename T>
constexpr auto kFloat8Values = [] {
  std::array<uint32_t, 256> values;
  for (int bits = 0; bits < 256; ++bits) values[bits] = std::bit_cast<uint32_t>(widen(T{static_cast<uint8_t>(bits)}));
  return values;
}();

// The fast pass has no 8-bit loads, so those types become float32 on the way.
template <typename T>
auto buffered(T x) {
  if constexpr (kIsFloat8<T>) {
    return std::bit_cast<float>(kFloat8Values<T>[x.bits]);
  } else {
    return x;
  }
}

bool is_float8(DType dtype) { return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2; }

// Shorter contiguous runs are quicker to copy element by element.
constexpr int64_t kShortestRun = 16;

}  // namespace

BandReader::BandReader(const void* data, DType element, const Block& block)
    : data_(static_cast<const std::byte*>(data)),
      element_(element),
      element_size_(element_size(element)),
      block_(block) {
  if (block.column_axes.size() == 1 && block.column_axes[0].stride == 1 && !is_float8(element)) return;
  // Without the padding, the rows of a full tile would all compete for the same cache sets.
  buffer_stride_ = std::min<int64_t>(block.columns, kTileColumns) + kGridSide;
  const int64_t elements = std::min<int64_t>(block.rows.count, kBandRows) * buffer_stride_;
  buffer_ = std::make_unique<std::byte[]>(elements * (is_float8(element) ? sizeof(float) : element_size_));
}

Band BandReader::read(int64_t sample, int64_t row, int rows, int64_t column, int columns) {
  const int64_t start = block_.start + sample * block_.samples.stride + row * block_.rows.stride;
  Band band{nullptr, element_, block_.rows.stride, block_.rows.first + row, rows, block_.first_column + column,
            columns};
  if (!buffer_) {
    band.data = data_ + (start + column) * element_size_;
    return band;
  }
  if (column != offsets_column_) find_offsets(column, columns);
  with_element_type(element_, [&]<typename T>(T) { gather(reinterpret_cast<const T*>(data_) + start, band); });
  return band;
}

void BandReader::find_offsets(int64_t column, int columns) {
  offsets_column_ = column;
  offsets_.resize(columns);
  const Axis& inner = block_.column_axes.back();
  for (int done = 0; done < columns;) {
    int64_t offset = 0;
    int64_t position = column + done;
    const int64_t run = std::min<int64_t>(inner.count - position % inner.count, columns - done);
    for (const Axis& axis : std::views::reverse(block_.column_axes)) {
      offset += position % axis.count * axis.stride;
      position /= axis.count;
    }
    for (int64_t index = 0; index < run; ++index) offsets_[done++] = offset + index * inner.stride;
  }
}

template <typename T>
void BandReader::gather(const T* from, Band& band) {
  auto* const to = reinterpret_cast<decltype(buffered(T{}))*>(buffer_.get());
  const int64_t* const offsets = offsets_.data();
  const int64_t from_stride = band.row_stride, to_stride = buffer_stride_;
  const int rows = band.rows, columns = band.columns;
  const Axis& inner = block_.column_axes.back();

  if (inner.stride == 1 && inner.count >= kShortestRun) {
    for (int column = 0, run = 0; column < columns; column += run) {
      run = std::min<int64_t>(inner.count - (offsets_column_ + column) % inner.count, columns - column);
      for (int row = 0; row < rows; ++row) {
        const T* source = from + row * from_stride + offsets[column];
        if constexpr (kIsFloat8<T>) {
          std::transform(source, source + run, to + row * to_stride + column, buffered<T>);
        } else {
          std::memcpy(to + row * to_stride + column, source, run * sizeof(T));
        }
      }
    }
  } else if (rows > 1 && std::abs(from_stride) < std::abs(inner.stride)) {  // transposed or channels-last
    for (int column = 0; column < columns; ++column) {
      const T* source = from + offsets[column];
#pragma GCC unroll 4
      for (int row = 0; row < rows; ++row) to[row * to_stride + column] = buffered(source[row * from_stride]);
    }
  } else {
    for (int row = 0; row < rows; ++row) {
      const T* source = from + row * from_stride;
#pragma GCC unroll 4
      for (int column = 0; column < columns; ++column) to[row * to_stride + column] = buffered(source[offsets[column]]);
    }
  }
  band.data = to;
  band.row_stride = to_stride;
  if (kIsFloat8<T>) band.dtype = DType::float32;
}

}  // namespace traindiff
