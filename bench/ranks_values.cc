#include "ranks_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "fingerprint/layout.h"
#include "fingerprint/probes.h"

namespace traindiff::bench {
namespace {

// Of millions of normally distributed values, the largest is about this many deviations from 0.
constexpr double kExtreme = 5.4;

// SplitMix64's finaliser.
uint64_t mixed(uint64_t word) {
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

// Numbers of variance 1, each with its share of the error.
class Draws {
 public:
  explicit Draws(const Values& values) : state_(values.key), error_(values.error) {}

  double next() {
    const uint64_t word = mixed(state_ += 0x9e3779b97f4a7c15);
    const double unit = std::sqrt(3.0) * 0x1p-31;
    return unit * (static_cast<int32_t>(word) + (error_ * static_cast<int32_t>(word >> 32)));
  }

 private:
  uint64_t state_;
  double error_;
};

double rounded(double value, DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<float>(dtype == DType::bfloat16 ? bits & 0xffff0000 : bits);
}

bool holds(const Place& place, int64_t position) {
  for (size_t axis = place.shard ? place.shape.size() : 0; axis-- > 0; position /= place.shape[axis]) {
    const int64_t index = (position % place.shape[axis]) - place.shard->offset[axis];
    if (index < 0 || index >= place.shard->shape[axis]) return false;
  }
  return true;
}

}  // namespace

uint64_t key_of(std::initializer_list<int64_t> parts, uint64_t seed) {
  for (const int64_t part : parts) seed = mixed(seed + static_cast<uint64_t>(part) + 1);
  return seed;
}

Place Place::cut(size_t axis, int64_t index, int64_t parts) const {
  if (parts == 1) return *this;
  Shard part = shard.value_or(Shard{Shape(shape.size()), shape});
  part.shape[axis] /= parts;
  part.offset[axis] += index * part.shape[axis];
  return {shape, std::move(part)};
}

Fingerprint made_up(const Values& values, const Place& place, Role role, DType dtype) {
  const int64_t count = element_count(place.shard ? place.shard->shape : place.shape);
  const double squares = static_cast<double>(count) * values.size * values.size;
  Draws draws(values);
  Fingerprint tensor{.role = role, .dtype = dtype, .shape = place.shape, .shard = place.shard};
  tensor.hash = mixed(values.key + std::bit_cast<uint64_t>(values.error));
  tensor.statistics = {.count = static_cast<uint64_t>(count),
                       .sum_squares = squares * (1 + (0.01 * draws.next())),
                       .min = rounded(-values.size * (kExtreme + (0.2 * draws.next())), dtype),
                       .max = rounded(values.size * (kExtreme + (0.2 * draws.next())), dtype)};
  if (role == Role::batch) {
    tensor.samples = {
        {key_of({0}, tensor.hash), std::sqrt(squares) * draws.next(), squares * (1 + (0.01 * draws.next()))}};
    return tensor;
  }
  const Layout layout = lay_out({.dtype = dtype, .shape = place.shape}, role, 1);
  tensor.grid = {layout.samples, layout.grid_rows, layout.grid_columns};
  tensor.grid.cells.resize(static_cast<size_t>(layout.samples * layout.grid_rows * layout.grid_columns));
  const double deviation = std::sqrt(squares / static_cast<double>(tensor.grid.cells.size()));
  for (double& cell : tensor.grid.cells) cell = deviation * draws.next();
  const int64_t elements = element_count(place.shape);
  for (int probe = 0; probe < std::min<int64_t>(kProbeCount, elements); ++probe) {
    const bool is_held = holds(place, probe_position(elements, probe));
    tensor.probes.push_back(is_held ? rounded(values.size * draws.next(), dtype) : 0);
  }
  return tensor;
}

Fingerprint ones(const Place& place) {
  Fingerprint tensor =
      made_up({key_of({place.shard ? place.shard->offset.front() : 0})}, place, Role::parameter, DType::float32);
  tensor.statistics.sum_squares = static_cast<double>(tensor.statistics.count);
  tensor.statistics.min = tensor.statistics.max = 1;
  for (double& probe : tensor.probes) probe = probe != 0 ? 1 : 0;
  return tensor;
}

Fingerprint scalar(double value, Role role) {
  value = rounded(value, DType::float32);
  Fingerprint tensor = made_up({std::bit_cast<uint64_t>(value)}, {}, Role::parameter, DType::float32);
  tensor.statistics = {.count = 1, .sum_squares = value * value, .min = value, .max = value};
  std::ranges::fill(tensor.grid.cells, 0);
  tensor.grid.cells.front() = tensor.probes.front() = value;
  return role == Role::probes ? probes_of(tensor) : tensor;
}

Fingerprint probes_of(const Fingerprint& tensor) {
  return {.role = Role::probes, .shape = tensor.shape, .shard = tensor.shard, .probes = tensor.probes};
}

Trained::Trained(Fingerprint start) : weight(std::move(start)), mean(probes_of(weight)) {
  std::ranges::fill(mean.probes, 0);
  squares = mean;
}

void Trained::update(const Fingerprint& gradient, double gradient_size) {
  const auto time = static_cast<double>(++steps);
  const double kept = 1 - (kRate * kDecay);
  const double bias1 = 1 - std::pow(kBeta1, time);
  const double bias2 = 1 - std::pow(kBeta2, time);
  for (size_t i = 0; i < weight.probes.size(); ++i) {
    const double g = gradient.probes[i];
    const double m = mean.probes[i] = rounded((kBeta1 * mean.probes[i]) + ((1 - kBeta1) * g), DType::float32);
    const double v = squares.probes[i] = rounded((kBeta2 * squares.probes[i]) + ((1 - kBeta2) * g * g), DType::float32);
    weight.probes[i] =
        rounded((kept * weight.probes[i]) - (kRate * m / bias1 / (std::sqrt(v / bias2) + kEpsilon)), DType::float32);
  }
  const double rate = kRate / gradient_size;
  for (size_t i = 0; i < weight.grid.cells.size(); ++i)
    weight.grid.cells[i] = (kept * weight.grid.cells[i]) - (rate * gradient.grid.cells[i]);
  Statistics& statistics = weight.statistics;
  statistics.sum_squares = (kept * kept * statistics.sum_squares) + (rate * rate * gradient.statistics.sum_squares);
  statistics.min -= kRate;
  statistics.max += kRate;
  weight.hash = mixed(weight.hash + gradient.hash);
}

}  // namespace traindiff::bench
