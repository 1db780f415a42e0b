// What one thread block of each kernel does. Every sum has a fixed order, so all GPUs give the same bits.
//
// `all(phase)` runs phase(thread) for every thread, and returns when all have finished. On a GPU that is a call and a
// barrier, and in the tests a loop.
#pragma once

#include "fingerprint/cuda/tile.h"

namespace traindiff::cuda {

TRAINDIFF_DEVICE const Job& job_of(const Launch& launch, uint32_t block, uint32_t Job::* first) {
  int index = 0;
  while (index + 1 < launch.count && launch.jobs[index + 1].*first <= block) ++index;
  return launch.jobs[index];
}

// In two rounds of 16.
template <typename All>
TRAINDIFF_DEVICE void reduce_sums(Shared& shared, double* result, All all) {
  all([&](int thread) {
    if (thread >= kGridSide) return;
    Sums sums = shared.sums[thread];
    for (int other = thread + kGridSide; other < kThreads; other += kGridSide) merge(sums, shared.sums[other]);
    shared.sums[thread] = sums;
  });
  all([&](int thread) {
    if (thread > 0) return;
    Sums sums = shared.sums[0];
    for (int other = 1; other < kGridSide; ++other) merge(sums, shared.sums[other]);
    *reinterpret_cast<Sums*>(result) = sums;
  });
}

// The lanes are a matrix of `down` rows. It is folded to 256 values, and those to the grid.
template <typename All>
TRAINDIFF_DEVICE void reduce_cells(const Job& job, Shared& shared, double* cells, All all) {
  const int down = kThreads >> job.across_bits, width = kGroup << job.across_bits;
  const int rows = down < kGridSide ? down : kGridSide, columns = kThreads / rows;
  all([&](int thread) {
    double sum = 0;
    for (int row = thread / columns; row < down; row += rows) {
      for (int column = thread % columns; column < width; column += columns)
        sum += shared.lanes[column % kGroup][(row << job.across_bits) + column / kGroup];
    }
    shared.folded[thread] = sum;
  });
  all([&](int cell) {
    if (cell >= job.cells()) return;
    double sum = 0;
    for (auto row = (cell / job.grid_columns - job.first_row) & (job.grid_rows - 1); row < rows; row += job.grid_rows) {
      for (int column = cell % job.grid_columns; column < columns; column += job.grid_columns)
        sum += shared.folded[row * columns + column];
    }
    cells[cell] = sum;
  });
}

template <typename All>
TRAINDIFF_DEVICE void sum_part(const Launch& launch, uint32_t block, Shared& shared, All all) {
  const Job& job = job_of(launch, block, &Job::first_block);
  block -= job.first_block;
  all([&](int thread) {
    // The last warp has the least to do in a small tensor.
    if (const int probe = kThreads - 1 - thread; block == 0 && probe < job.probe_count)
      job.probes[probe].value = element_at(job, job.probes[probe].offset).value;
    for (auto& lane : shared.lanes) lane[thread] = 0;
    shared.sums[thread] = {};
  });
  if (job.samples == 0) return;

  const uint32_t sample = block / job.parts;
  for (uint32_t tile = block % job.parts; tile < job.tiles;) {
    const uint32_t band = tile / job.column_tiles, first = tile % job.column_tiles;
    const int64_t top = int64_t{band} * kTileRows;
    all([&](int row) {
      shared.row_keys[row] = row_key(job.first_row + top + row);
      shared.row_signs[row] = row_signs(job.role, job.first_row + top + row);
    });
    all([&](int thread) {
      Share share{.start = sample * job.sample_stride + top * job.row_stride,
                  .column = 0,
                  .first_row = thread >> job.across_bits,
                  .rows = static_cast<int>(job.rows - top < kTileRows ? job.rows - top : kTileRows),
                  .row_step = kThreads >> job.across_bits,
                  .thread = thread};
      const int place = thread & ((1 << job.across_bits) - 1);
      for (uint32_t across = first; across < job.column_tiles; across += job.parts) {
        share.column = ((int64_t{across} << job.across_bits) + place) * kGroup - job.first_column % kGridSide;
        add_share(job, share, shared);
      }
    });
    tile += (job.column_tiles - first + job.parts - 1) / job.parts * job.parts;
  }

  double* result = (job.parts > 1 ? job.partial : job.results) + int64_t{block} * job.result_size();
  reduce_cells(job, shared, result + kSumsSize, all);
  reduce_sums(shared, result, all);
}

template <typename All>
TRAINDIFF_DEVICE void join_parts(const Launch& launch, uint32_t block, Shared& shared, All all) {
  const Job& job = job_of(launch, block, &Job::first_join_block);
  block -= job.first_join_block;
  const int64_t sample = block / job.join_blocks_of_sample(), size = job.result_size();
  const int first_cell = static_cast<int>(block % job.join_blocks_of_sample()) * kGridSide;
  const double* partial = job.partial + sample * job.parts * size;
  double* result = job.results + sample * size;
  if (first_cell >= job.cells()) {
    all([&](int thread) {
      Sums sums;
      for (uint32_t part = thread; part < job.parts; part += kThreads)
        merge(sums, *reinterpret_cast<const Sums*>(partial + part * size));
      shared.sums[thread] = sums;
    });
    reduce_sums(shared, result, all);
    return;
  }
  all([&](int thread) {
    const int cell = first_cell + thread % kGridSide;
    if (cell >= job.cells()) return;
    double sum = 0;
    TRAINDIFF_UNROLL_4
    for (uint32_t part = thread / kGridSide; part < job.parts; part += kThreads / kGridSide)
      sum += partial[part * size + kSumsSize + cell];
    shared.folded[thread] = sum;
  });
  all([&](int thread) {
    if (thread >= kGridSide || first_cell + thread >= job.cells()) return;
    double sum = 0;
    for (int other = thread; other < kThreads; other += kGridSide) sum += shared.folded[other];
    result[kSumsSize + first_cell + thread] = sum;
  });
}

}  // namespace traindiff::cuda
