#include "random/origin.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>
#include <set>

#include "fingerprint/probes.h"
#include "random/torch_cpu.h"
#include "random/torch_cuda.h"

namespace traindiff::streams {
namespace {

constexpr size_t kFewestProbes = 8;

// Libraries initialise a layer when it is built and again later, and scripts draw data or other models first.
constexpr int64_t kDrawsForEachElement = 4;
constexpr int64_t kOtherDraws = int64_t{1} << 20;
// A GPU's offset grows by 4 for each tensor, and for each million elements or so.
constexpr int64_t kFarthestOffset = int64_t{1} << 15;

// Each probe may be off by this many rounding units of the largest. A GPU's sine is good to 8 of float32's.
constexpr double kProbeUnits = 2;
constexpr double kSineError = 0x1p-18;
// Nothing is claimed if unrelated values would fit somewhere more often than this.
constexpr double kChance = 1e-3;

class Probes {
 public:
  explicit Probes(const Fingerprint& tensor) : values_(tensor.probes), count_(element_count(tensor.shape)) {
    for (int probe = 0; probe < std::ssize(values_); ++probe) places_.push_back(probe_position(count_, probe));
    const auto [low, high] = std::ranges::minmax(values_);
    slack_ = (kProbeUnits * rounding_unit(tensor.dtype) + kSineError) * std::max(-low, high);
    // Two values go into the fit, and each other one then has to fall into its window.
    chance_ = high > low ? std::pow(4 * slack_ / (high - low), static_cast<double>(values_.size() - 2)) : 1;
  }

  int64_t count() const { return count_; }
  bool tell_apart(int64_t candidates) const { return chance_ * static_cast<double>(candidates) < kChance; }

  // Whether the signs are those that `is_negative(element)` gives.
  bool have_signs(const auto& is_negative) const {
    for (size_t i = 0; i < values_.size(); ++i) {
      if (std::abs(values_[i]) > slack_ && (values_[i] < 0) != is_negative(places_[i])) return false;
    }
    return true;
  }

  // The distribution under which `standard(element)`, which is from U(0, 1) or N(0, 1), gives the probes.
  std::optional<Distribution> fit(Law law, const auto& standard) const {
    std::array<double, kProbeCount> x{};
    const size_t size = values_.size();
    for (size_t i = 0; i < size; ++i) {
      x[i] = standard(places_[i]);
      // Most candidates end here, at the second or third value.
      if (i > 0 && std::abs(values_[i] - values_[i - 1]) > 2 * slack_ &&
          (values_[i] > values_[i - 1]) != (x[i] > x[i - 1]))
        return std::nullopt;
    }
    const auto [low, high] = std::minmax_element(x.begin(), x.begin() + size);
    const double slope = (values_[high - x.begin()] - values_[low - x.begin()]) / (*high - *low);
    const double intercept = values_[low - x.begin()] - slope * *low;
    for (size_t i = 0; i < size; ++i) {
      if (!(std::abs(intercept + slope * x[i] - values_[i]) <= 2 * slack_)) return std::nullopt;
    }
    return Distribution{law, intercept, law == Law::uniform ? intercept + slope : slope};
  }

 private:
  std::vector<double> values_;
  int64_t count_;
  std::vector<int64_t> places_;
  double slack_ = 0;
  double chance_ = 1;
};

// Where an element of a normal draw has its radius and its angle, counted from the draw's start.
struct Polar {
  int64_t radius = 0;
  int64_t angle = 0;
  bool is_sine = false;
};

Polar polar_of(int64_t element, int64_t count, DType dtype) {
  constexpr int64_t kGroup = TorchCpu::kGroup;
  int64_t start = element - element % kGroup;
  int64_t place = element % kGroup;
  if (count % kGroup != 0 && element >= count - kGroup) {
    start = element_size(dtype) > 2 ? count : count - count % kGroup;
    place = element - (count - kGroup);
  }
  const int64_t radius = start + place % (kGroup / 2);
  return {radius, radius + kGroup / 2, place >= kGroup / 2};
}

std::optional<Origin> origin_on_cpu(const Probes& probes, DType dtype, const Search& search) {
  const int64_t needed = probes.count() + TorchCpu::kGroup;
  const int64_t positions =
      std::min(kDrawsForEachElement * std::min(search.model_elements, kFarthestPosition) + kOtherDraws,
               kFarthestPosition - needed);
  if (dtype == DType::float64 || positions <= 0 || !probes.tell_apart(positions)) return std::nullopt;
  std::mt19937 engine(static_cast<uint32_t>(search.seed));
  std::vector<float> units;
  units.reserve(positions + needed);
  for (int64_t position = 0; position < positions; ++position) {
    while (std::ssize(units) < position + needed) units.push_back(unit_float(engine()));
    const float* from = units.data() + position;
    const auto is_negative = [&](int64_t element) {
      const Polar polar = polar_of(element, probes.count(), dtype);
      return polar.is_sine ? from[polar.angle] > 0.5 : std::abs(from[polar.angle] - 0.5) < 0.25;
    };
    const auto normal = [&](int64_t element) {
      const Polar polar = polar_of(element, probes.count(), dtype);
      const double angle = 2 * std::numbers::pi * from[polar.angle];
      return std::sqrt(-2 * std::log(1.0 - from[polar.radius])) * (polar.is_sine ? std::sin(angle) : std::cos(angle));
    };
    std::optional<Distribution> found = probes.fit(Law::uniform, [&](int64_t element) { return from[element]; });
    if (!found && probes.count() >= TorchCpu::kGroup && probes.have_signs(is_negative))
      found = probes.fit(Law::normal, normal);
    if (found) return Origin{.position = position, .distribution = *found};
  }
  return std::nullopt;
}

std::optional<Origin> origin_on_gpu(const Probes& probes, DType dtype, const Search& search) {
  std::set<int64_t> models{search.gpu_threads};
  if (search.gpu_threads <= 0) {
    models.clear();
    for (const Gpu& gpu : known_gpus()) models.insert(gpu.threads());
  }
  if (!probes.tell_apart(kFarthestOffset * std::ssize(models))) return std::nullopt;
  for (const int64_t threads : models) {
    for (int64_t offset = 0; offset < kFarthestOffset; offset += 4) {
      const TorchCuda stream(search.seed, threads, offset);
      for (const Law law : {Law::uniform, Law::normal}) {
        const Draw draw{{law, 0, 1}, probes.count(), dtype == DType::float64 ? dtype : DType::float32};
        if (const auto found = probes.fit(law, [&](int64_t element) { return stream.peek(draw, element); }))
          return Origin{true, offset, probes.count() > threads ? threads : 0, *found};
      }
    }
    if (probes.count() <= threads) break;  // every larger GPU gives the same
  }
  return std::nullopt;
}

}  // namespace

std::optional<Origin> find_origin(const Fingerprint& tensor, const Search& search) {
  if (tensor.probes.size() < kFewestProbes || std::ranges::count(kDrawTypes, tensor.dtype) == 0) return std::nullopt;
  const Probes probes(tensor);
  const std::optional<Origin> on_gpu = origin_on_gpu(probes, tensor.dtype, search);
  return on_gpu ? on_gpu : origin_on_cpu(probes, tensor.dtype, search);
}

}  // namespace traindiff::streams
