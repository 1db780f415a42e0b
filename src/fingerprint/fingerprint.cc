#include "fingerprint/fingerprint.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "fingerprint/band_reader.h"
#include "fingerprint/kernel.h"
#include "fingerprint/keys.h"
#include "fingerprint/layout.h"
#include "fingerprint/probes.h"
#include "fingerprint/sums.h"

namespace traindiff {
namespace {

// A shard that starts inside a group of 16 columns gets a narrow band first, so that the rest are fast.
int band_columns(int64_t first_column, int64_t columns_left) {
  const int64_t boundary = first_column % kGridSide == 0 ? kTileColumns : kGridSide;
  return static_cast<int>(std::min(boundary - first_column % boundary, columns_left));
}

void add_sample(BandReader& reader, const Block& block, int64_t sample, SampleSums& out) {
  for (int64_t row = 0; row < block.rows.count; row += kBandRows) {
    const int rows = static_cast<int>(std::min<int64_t>(kBandRows, block.rows.count - row));
    for (int64_t column = 0; column < block.columns;) {
      const int columns = band_columns(block.first_column + column, block.columns - column);
      add_band(reader.read(sample, row, rows, column, columns), out);
      column += columns;
    }
  }
}

void add_block(const void* data, const Layout& layout, const Block& block, Fingerprint& fingerprint) {
  BandReader reader(data, layout.element, block);
  SampleSums out;
  out.role = fingerprint.role;
  out.grid_rows = layout.grid_rows;
  for (int64_t sample = 0; sample < block.samples.count; ++sample) {
    out.sums = {};
    std::fill_n(out.cells, layout.grid_rows * kGridSide, 0.0);
    add_sample(reader, block, sample, out);
    // Only a grid of one row has fewer columns.
    for (int half = kGridSide / 2; half >= layout.grid_columns; half /= 2) {
      for (int column = 0; column < half; ++column) out.cells[column] += out.cells[column + half];
    }
    add_to_sample(fingerprint, block.samples.first + sample, out.sums,
                  std::span(out.cells, layout.grid_rows * layout.grid_columns));
  }
}

}  // namespace

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Fingerprint take_fingerprint(const TensorView& tensor, Role role, int64_t batch_size) {
  const Layout layout = lay_out(tensor, role, batch_size);
  if (!tensor.data && layout.held_count > 0) throw std::invalid_argument("cannot fingerprint a tensor with no data");

  Fingerprint fingerprint = begin_fingerprint(tensor, role, layout);
  if (role != Role::probes) {
    for_each_block(layout, [&](const Block& block) { add_block(tensor.data, layout, block, fingerprint); });
  }
  if (role != Role::batch) {
    const auto offsets = probe_offsets(layout);
    for (size_t probe = 0; probe < offsets.size(); ++probe) {
      if (offsets[probe]) fingerprint.probes[probe] = read_element(tensor.data, layout.element, *offsets[probe]);
    }
  }
  end_fingerprint(fingerprint, layout);
  return fingerprint;
}

}  // namespace traindiff
