#include "align/gap.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "fingerprint/algebra.h"

namespace traindiff {
namespace {

// Half the distance between float16's subnormal numbers.
constexpr double kFloat16Step = 0x1p-25;

double ratio(double top, double bottom) { return bottom > 0 ? top / bottom : 0; }

int64_t sample_count(const Fingerprint& tensor) {
  return tensor.role == Role::batch ? static_cast<int64_t>(tensor.samples.size()) : tensor.grid.samples;
}

struct Totals {
  int64_t elements = 0;
  int64_t samples = 0;
  uint64_t nans = 0;
  uint64_t infs = 0;
  double norm = 0;
};

Totals add_up(const Operand& operand) {
  Totals totals;
  double sum_squares = 0;
  for (const Fingerprint* part : operand.parts) {
    totals.elements += element_count(part->shape);
    totals.samples += sample_count(*part);
    totals.nans += part->statistics.nans;
    totals.infs += part->statistics.infs;
    sum_squares += part->statistics.sum_squares;
  }
  totals.norm = std::sqrt(sum_squares) * std::abs(operand.factor);
  return totals;
}

// Whether a sample of each is the same matrix, so that their grids mean the same.
bool same_layout(const Fingerprint& a, const Fingerprint& b) {
  if (a.grid.samples == 0 || b.grid.samples == 0) return false;
  if (element_count(a.shape) / a.grid.samples != element_count(b.shape) / b.grid.samples) return false;
  const Shape x = squeezed(a.shape);
  const Shape y = squeezed(b.shape);
  if (x == y) return true;
  if (a.role == Role::parameter) return x.size() > 1 && y.size() > 1 && x.front() == y.front();
  // Other batch sizes; and [B, T, H] against [B*T, H] or [T, B, H].
  if (!a.shape.empty() && a.shape.size() == b.shape.size() &&
      std::equal(a.shape.begin() + 1, a.shape.end(), b.shape.begin() + 1)) {
    return true;
  }
  return x.size() > 1 && y.size() > 1 && x.size() <= 3 && y.size() <= 3 && x.back() == y.back();
}

std::vector<double> joined_cells(const Operand& operand, int rows, int columns) {
  std::vector<double> cells;
  for (const Fingerprint* part : operand.parts) {
    const bool fits = part->grid.rows == rows && part->grid.columns == columns;
    const Grid folded = fits ? Grid{} : fold(part->grid, rows, columns);
    for (const double cell : fits ? part->grid.cells : folded.cells) cells.push_back(cell * operand.factor);
  }
  return cells;
}

std::vector<double> reordered(const std::vector<double>& cells, const SampleOrder& order) {
  const auto width = static_cast<ptrdiff_t>(cells.size() / order.size());
  std::vector<double> result;
  result.reserve(cells.size());
  for (const int64_t sample : order) std::copy_n(cells.begin() + sample * width, width, std::back_inserter(result));
  return result;
}

void measure_cells(const std::vector<double>& a, const std::vector<double>& b, Gap& gap) {
  const Products sums = products(a, b);
  const double norm = std::max(gap.norm_a, gap.norm_b);
  gap.fit = Gap::Fit::grids;
  gap.distance = std::sqrt(sums.dd);
  gap.error = ratio(gap.distance, norm);
  if (sums.dd == 0) return;

  double along = 0;
  double fourth_powers = 0;
  std::vector<double> differences;
  differences.reserve(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    along += (b[i] - a[i]) * a[i];
    fourth_powers += std::pow(ratio(a[i] * a[i], sums.aa), 2);
    if (a[i] != 0 || b[i] != 0) differences.push_back(std::abs(b[i] - a[i]));
  }
  gap.scale = ratio(along, sums.aa);
  double rest = 0;
  for (size_t i = 0; i < a.size(); ++i) rest += std::pow(b[i] - a[i] - gap.scale * a[i], 2);
  gap.rest = ratio(std::sqrt(rest), norm);
  // Normally distributed cells have a fourth moment of 3, and a median size of 0.6745 deviations.
  gap.freedom = std::min(ratio(3, fourth_powers), static_cast<double>(differences.size()));
  const auto middle = differences.begin() + static_cast<ptrdiff_t>((differences.size() - 1) / 2);
  std::nth_element(differences.begin(), middle, differences.end());
  const double deviation = *middle / 0.6745;
  gap.median_error = std::min(gap.error, ratio(deviation * std::sqrt(static_cast<double>(differences.size())), norm));
}

void measure_grids(const Operand& a, const Operand& b, const SampleOrder& order, int64_t samples, Gap& gap) {
  int rows = kGridSide;
  int columns = kGridSide;
  for (const Operand* operand : {&a, &b}) {
    for (const Fingerprint* part : operand->parts) {
      rows = std::min(rows, part->grid.rows);
      columns = std::min(columns, part->grid.columns);
    }
  }
  const std::vector<double> cells_a = joined_cells(a, rows, columns);
  std::vector<double> cells_b = joined_cells(b, rows, columns);
  if (static_cast<int64_t>(order.size()) == samples) {
    // A tensor that only looks as if it had samples, such as a table of positions, is not reordered with them.
    std::vector<double> moved = reordered(cells_b, order);
    if (products(cells_a, moved).dd < products(cells_a, cells_b).dd) cells_b = std::move(moved);
  }
  measure_cells(cells_a, cells_b, gap);
}

std::vector<SampleSummary> joined_samples(const Operand& operand) {
  std::vector<SampleSummary> samples;
  for (const Fingerprint* part : operand.parts)
    samples.insert(samples.end(), part->samples.begin(), part->samples.end());
  return samples;
}

// Each sample's distance is at least the change in its norm, and at least that in its sum over sqrt(elements).
void measure_samples(const Operand& a, const Operand& b, const SampleOrder& order, Gap& gap) {
  const std::vector<SampleSummary> x = joined_samples(a);
  const std::vector<SampleSummary> y = joined_samples(b);
  const double elements = std::max(1.0, static_cast<double>(gap.count) / static_cast<double>(x.size()));
  double squares = 0;
  gap.same_bits = true;
  for (size_t i = 0; i < x.size(); ++i) {
    const SampleSummary& other = y[order.size() == x.size() ? static_cast<size_t>(order[i]) : i];
    if (x[i].hash == other.hash) continue;
    gap.same_bits = false;
    squares += std::max(std::pow(std::sqrt(x[i].sum_squares) - std::sqrt(other.sum_squares), 2),
                        std::pow(x[i].sum - other.sum, 2) / elements);
  }
  gap.distance = std::sqrt(squares);
}

}  // namespace

double Gap::rms() const { return ratio(std::max(norm_a, norm_b), std::sqrt(static_cast<double>(count))); }

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Shape squeezed(const Shape& shape) {
  Shape result;
  std::ranges::copy_if(shape, std::back_inserter(result), [](int64_t size) { return size != 1; });
  return result;
}

bool is_zero(const Fingerprint& tensor) { return tensor.statistics.sum_squares == 0 && is_finite(tensor); }

bool is_finite(const Fingerprint& tensor) { return tensor.statistics.nans == 0 && tensor.statistics.infs == 0; }

Gap measure(const Operand& a, const Operand& b, const SampleOrder& order) {
  const Fingerprint& x = a.front();
  const Fingerprint& y = b.front();
  const Totals totals_a = add_up(a);
  const Totals totals_b = add_up(b);
  const bool joined = a.parts.size() > 1 || b.parts.size() > 1;
  Gap gap;
  gap.count = totals_a.elements;
  gap.norm_a = totals_a.norm;
  gap.norm_b = totals_b.norm;
  gap.integers = !is_floating(x.dtype) && !is_floating(y.dtype);
  gap.unit = std::max(rounding_unit(x.dtype), rounding_unit(y.dtype));
  gap.nonfinite = totals_a.nans + totals_a.infs + totals_b.nans + totals_b.infs > 0;
  if (is_floating(x.dtype) != is_floating(y.dtype) && x.role != Role::batch) return gap;
  if (totals_a.elements != totals_b.elements) {
    if (!joined) gap.fit = Gap::Fit::shape;
    return gap;
  }
  const auto fits = [&](const Fingerprint* part) { return same_layout(x, *part); };
  const bool grids = std::ranges::all_of(a.parts, fits) && std::ranges::all_of(b.parts, fits);
  const bool batches =
      x.role == Role::batch && y.role == Role::batch && totals_a.samples == totals_b.samples && totals_a.samples > 0;
  // Micro-batches can be joined, and samples reordered, only along an axis of samples.
  const bool by_sample = totals_a.samples == static_cast<int64_t>(order.size());
  if (joined && !(by_sample && (grids || batches))) return gap;

  gap.nonfinite_differs = totals_a.nans != totals_b.nans || totals_a.infs != totals_b.infs;
  gap.same_bits = !joined && x.hash == y.hash && a.factor == b.factor && !gap.nonfinite_differs &&
                  (grids || x.role == Role::batch || squeezed(x.shape) == squeezed(y.shape));
  for (const Operand* operand : {&a, &b}) {
    if (operand->front().dtype != DType::float16) continue;
    const double smallest = kFloat16Step * std::abs(operand->factor) * std::sqrt(static_cast<double>(gap.count));
    gap.underflow = std::max(gap.underflow, ratio(smallest, std::max(gap.norm_a, gap.norm_b)));
  }
  gap.fit = grids ? Gap::Fit::grids : Gap::Fit::norms;
  if (gap.same_bits) return gap;
  if (grids && (by_sample || order.empty() || x.role == Role::parameter)) {
    measure_grids(a, b, order, totals_a.samples, gap);
    return gap;
  }
  gap.fit = Gap::Fit::norms;
  if (batches) {
    measure_samples(a, b, order, gap);
  } else {
    gap.distance = std::abs(gap.norm_b - gap.norm_a);
  }
  gap.error = gap.median_error = gap.rest = ratio(gap.distance, std::max(gap.norm_a, gap.norm_b));
  return gap;
}

Gap measure(const Fingerprint& a, const Fingerprint& b, bool transposed, double factor_a, double factor_b) {
  if (!transposed) return measure(Operand{{&a}, factor_a}, Operand{{&b}, factor_b});
  Fingerprint turned = b;
  std::ranges::reverse(turned.shape);
  turned.grid = traindiff::transposed(b.grid);
  return measure(Operand{{&a}, factor_a}, Operand{{&turned}, factor_b});
}

Gap measure_change(const Fingerprint& a_before, const Fingerprint& a_after, const Fingerprint& b_before,
                   const Fingerprint& b_after, bool transposed) {
  const auto change = [](const Fingerprint& before, const Fingerprint& after) {
    Fingerprint result = after;
    result.hash -= before.hash;
    result.statistics.sum_squares = 0;
    for (size_t i = 0; i < result.grid.cells.size() && i < before.grid.cells.size(); ++i) {
      result.grid.cells[i] -= before.grid.cells[i];
      result.statistics.sum_squares += result.grid.cells[i] * result.grid.cells[i];
    }
    return result;
  };
  return measure(change(a_before, a_after), change(b_before, b_after), transposed);
}

}  // namespace traindiff
