#include "fingerprint/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "fingerprint/elements.h"

namespace traindiff {
namespace {

using Visit = std::function<void(const Block&)>;

// The samples share one grid's worth of cells, down to the fewest that still tell one sample from another.
constexpr int64_t kCellBudget = kGridSide * kGridSide;
constexpr int64_t kFewestCells = 4;

[[noreturn]] void refuse(const TensorView& tensor, std::string_view reason) {
  throw std::invalid_argument(
      fmt::format("cannot fingerprint a tensor of shape [{}]: {}", fmt::join(tensor.shape, ", "), reason));
}

void check_sparse_rows(const TensorView& tensor) {
  if (tensor.shape.empty() || tensor.global_shape.empty() || !tensor.offset.empty() ||
      std::ssize(*tensor.sparse_rows) != tensor.shape[0] ||
      !std::equal(tensor.shape.begin() + 1, tensor.shape.end(), tensor.global_shape.begin() + 1)) {
    refuse(tensor, "a sparse tensor needs whole rows, an index for each, a global shape and no offset");
  }
  std::vector<int64_t> rows(tensor.sparse_rows->begin(), tensor.sparse_rows->end());
  std::ranges::sort(rows);
  if (!rows.empty() && (rows.front() < 0 || rows.back() >= tensor.global_shape[0])) {
    refuse(tensor, "a sparse row lies outside the global shape");
  }
  if (std::ranges::adjacent_find(rows) != rows.end()) refuse(tensor, "a sparse row is given twice");
}

void check_ranks(const TensorView& tensor) {
  for (const Shape* list : {&tensor.strides, &tensor.global_shape, &tensor.offset}) {
    if (!list->empty() && list->size() != tensor.shape.size()) {
      refuse(tensor, "its strides, global shape or offset have another number of axes");
    }
  }
}

void read_axes(const TensorView& tensor, Layout& layout) {
  const int64_t parts = layout.element == tensor.dtype ? 1 : 2;
  layout.whole_count = layout.held_count = parts;
  layout.axes.resize(tensor.shape.size());
  for (size_t index = tensor.shape.size(); index-- > 0;) {
    Axis& axis = layout.axes[index];
    axis.count = tensor.shape[index];
    axis.whole = tensor.global_shape.empty() ? axis.count : tensor.global_shape[index];
    axis.first = tensor.offset.empty() ? 0 : tensor.offset[index];
    axis.stride = tensor.strides.empty() ? layout.held_count : tensor.strides[index] * parts;
    if (axis.count < 0 || axis.whole < 0) refuse(tensor, "a size is negative");
    if (axis.first < 0 || axis.first > axis.whole - axis.count) refuse(tensor, "it lies outside its global shape");
    if (__builtin_mul_overflow(layout.whole_count, axis.whole, &layout.whole_count)) {
      refuse(tensor, "it has too many elements");
    }
    layout.held_count *= axis.count;
  }
}

void size_grid(Layout& layout) {
  int long_axes = 0;  // of one sample
  for (size_t index = 0; index < layout.axes.size(); ++index) {
    long_axes += layout.axes[index].whole != (index == layout.sample_axis ? layout.samples : 1);
  }
  const auto cells = static_cast<int>(std::bit_floor<uint64_t>(std::max(kCellBudget / layout.samples, kFewestCells)));
  layout.grid_rows = long_axes < 2 ? 1 : std::max(cells / kGridSide, 1);
  layout.grid_columns = std::min(cells, kGridSide);
}

// Joins the axes that memory doesn't separate, so that a contiguous row has one axis.
std::vector<Axis> merge(std::span<const Axis> axes) {
  std::vector<Axis> merged;
  for (const Axis& axis : axes) {
    if (axis.count == 1) continue;
    if (merged.empty() || merged.back().stride != axis.count * axis.stride) merged.emplace_back();
    merged.back().whole = merged.back().count *= axis.count;
    merged.back().stride = axis.stride;
  }
  if (merged.empty()) merged.push_back({.stride = 1});
  return merged;
}

// A shard's columns are consecutive only from the last axis that it cuts: each index of the earlier ones is a block.
void visit_runs(std::span<const Axis> axes, Block& block, int64_t start, int64_t column, const Visit& visit) {
  if (axes.size() > 1 && std::ranges::any_of(axes.subspan(1), [](const Axis& a) { return a.count != a.whole; })) {
    const Axis& outer = axes.front();
    for (int64_t index = 0; index < outer.count; ++index) {
      visit_runs(axes.subspan(1), block, start + index * outer.stride, column * outer.whole + outer.first + index,
                 visit);
    }
    return;
  }
  block.start = start;
  block.first_column = column;
  block.columns = 1;
  for (const Axis& axis : axes) {
    block.first_column = block.first_column * axis.whole + axis.first;
    block.columns *= axis.count;
  }
  block.column_axes = merge(axes);
  visit(block);
}

void visit_matrices(const Axis& samples, std::vector<Axis> axes, int64_t start, const Visit& visit) {
  std::erase_if(axes, [](const Axis& axis) { return axis.whole == 1; });
  const bool has_rows = axes.size() > 1;
  Block block{.samples = samples, .rows = has_rows ? axes.front() : Axis{}};
  visit_runs(std::span(axes).subspan(has_rows ? 1 : 0), block, start, 0, visit);
}

// A shard of flattened samples may begin and end inside a sample, so it is up to three blocks.
void visit_samples(const Layout& layout, std::vector<Axis> axes, int64_t start, const Visit& visit) {
  if (!layout.sample_axis) return visit_matrices(Axis{}, std::move(axes), start, visit);
  const Axis flat = axes[*layout.sample_axis];
  const int64_t group = flat.whole / layout.samples;
  for (int64_t done = 0; done < flat.count;) {
    const int64_t position = flat.first + done;
    const int64_t within = std::min(group - position % group, flat.count - done);
    const int64_t samples = within == group ? (flat.count - done) / group : 1;
    axes[*layout.sample_axis] = {group, position % group, within, flat.stride};
    visit_matrices({layout.samples, position / group, samples, group * flat.stride}, axes, start + done * flat.stride,
                   visit);
    done += samples * within;
  }
}

}  // namespace

std::optional<size_t> sample_axis(const Shape& shape, int64_t batch_size) {
  if (batch_size <= 1 || shape.empty()) return std::nullopt;
  if (shape[0] == batch_size) return 0;
  if (shape.size() > 1 && shape[1] == batch_size) return 1;
  if (shape[0] > 0 && shape[0] % batch_size == 0) return 0;
  return std::nullopt;
}

Layout lay_out(const TensorView& tensor, Role role, int64_t batch_size) {
  check_ranks(tensor);
  if (tensor.sparse_rows) check_sparse_rows(tensor);
  if (batch_size < 0) refuse(tensor, "the batch size is negative");

  Layout layout{.element = real_dtype(tensor.dtype), .sparse_rows = tensor.sparse_rows};
  read_axes(tensor, layout);
  if (role == Role::activation || role == Role::batch) {
    layout.sample_axis = sample_axis(tensor.global_shape.empty() ? tensor.shape : tensor.global_shape, batch_size);
  }
  if (layout.sample_axis) layout.samples = batch_size;
  if (layout.element != tensor.dtype) layout.axes.push_back({.whole = 2, .count = 2, .stride = 1});
  if (role == Role::parameter || role == Role::activation) size_grid(layout);
  return layout;
}

void for_each_block(const Layout& layout, const Visit& visit) {
  if (layout.held_count == 0) return;
  if (!layout.sparse_rows) return visit_samples(layout, layout.axes, 0, visit);
  std::vector<Axis> axes = layout.axes;
  axes[0].count = 1;
  int64_t start = 0;
  for (const int64_t row : *layout.sparse_rows) {
    axes[0].first = row;
    visit_samples(layout, axes, start, visit);
    start += axes[0].stride;
  }
}

}  // namespace traindiff
