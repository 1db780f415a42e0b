#include "align/fusions.h"

#include <algorithm>
#include <functional>

#include "align/gap.h"
#include "fingerprint/algebra.h"

namespace traindiff {
namespace {

using Parameters = std::vector<const Parameter*>;

// The four gates of an LSTM.
constexpr size_t kMostParts = 4;

// Whether `part` can be some of the rows or some of the columns of `whole`, and lies beside `first`.
bool fits_into(const Parameter& part, const Parameter& whole, const Parameter& first) {
  const Shape x = part.common_shape();
  const Shape y = whole.common_shape();
  return x.size() == y.size() && !x.empty() && x.size() <= 2 && element_count(x) < element_count(y) &&
         (x.size() == 1 || x[0] == y[0] || x[1] == y[1]) &&
         owner_of(owner_of(part.name)) == owner_of(owner_of(first.name));
}

bool holds_values_of(const Parameter& whole, const Parameters& parts) {
  Fingerprint joined = parts.front()->weight();
  for (size_t i = 1; i < parts.size(); ++i) add_piece(joined, parts[i]->weight());
  return !is_constant(joined) && same_values(whole.weight(), joined);
}

// Neighbours among the parameters of as many axes, which together are as large as the whole.
Parameters find_parts(const Parameter& whole, const Parameters& others,
                      const std::function<bool(const Parameters&)>& accepts) {
  Parameters alike;
  std::ranges::copy_if(others, std::back_inserter(alike), [&](const Parameter* other) {
    return other->weight().shape.size() == whole.weight().shape.size();
  });
  for (size_t first = 0; first < alike.size(); ++first) {
    Parameters parts;
    int64_t left = element_count(whole.weight().shape);
    for (size_t i = first; i < alike.size() && parts.size() < kMostParts && left > 0; ++i) {
      if (!fits_into(*alike[i], whole, *alike[first])) break;
      parts.push_back(alike[i]);
      left -= element_count(alike[i]->weight().shape);
    }
    if (left == 0 && parts.size() > 1 && accepts(parts)) return parts;
  }
  return {};
}

void take_from(Parameters& wholes, Parameters& others, bool whole_in_b, bool by_shape, std::vector<Fusion>& fusions) {
  const auto take = [&](const Parameter*& whole, const Parameters& parts) {
    if (parts.empty()) return;
    Fusion& fusion = fusions.emplace_back(Fusion{.whole = std::string(whole->name), .whole_in_b = whole_in_b});
    for (const Parameter* part : parts) {
      fusion.parts.emplace_back(part->name);
      std::erase(others, part);
    }
    whole = nullptr;
  };
  for (const Parameter*& whole : wholes) {
    if (whole->weight().shape.size() != 2) continue;
    const bool alone = std::ranges::none_of(others, [&](const Parameter* other) {
      return element_count(other->weight().shape) == element_count(whole->weight().shape) &&
             std::ranges::is_permutation(other->weight().shape, whole->weight().shape);
    });
    take(whole, find_parts(*whole, others, [&](const Parameters& parts) {
           return (by_shape && alone) || holds_values_of(*whole, parts);
         }));
  }
  // A bias follows its matrix.
  for (const Parameter*& whole : wholes) {
    if (whole == nullptr || whole->weight().shape.size() != 1) continue;
    take(whole, find_parts(*whole, others, [&](const Parameters& parts) {
           return std::ranges::any_of(fusions, [&](const Fusion& matrix) {
             return matrix.whole_in_b == whole_in_b && owner_of(matrix.whole) == owner_of(whole->name) &&
                    std::ranges::equal(matrix.parts, parts, {}, owner_of,
                                       [](const Parameter* part) { return owner_of(part->name); });
           });
         }));
  }
  std::erase(wholes, nullptr);
}

}  // namespace

std::vector<Fusion> take_fusions(Parameters& a, Parameters& b, bool by_shape) {
  std::vector<Fusion> fusions;
  take_from(a, b, false, by_shape, fusions);
  take_from(b, a, true, by_shape, fusions);
  return fusions;
}

template <typename Get>
const Fingerprint* FusedParameters::joined(const Parameters& parts, Get get) {
  if (std::ranges::any_of(parts, [&](const Parameter* part) { return std::invoke(get, *part) == nullptr; }))
    return nullptr;
  Fingerprint& tensor = tensors_.emplace_back(*std::invoke(get, *parts.front()));
  for (size_t i = 1; i < parts.size(); ++i) add_piece(tensor, *std::invoke(get, *parts[i]));
  return &tensor;
}

const Event* FusedParameters::with_tensor(const Event* event, const Fingerprint* tensor) {
  if (event == nullptr || tensor == nullptr) return event;
  events_.emplace_back(*event).tensor = *tensor;
  return &events_.back();
}

const Parameter& FusedParameters::add(const Parameters& parts) {
  // The probes and the optimizer's state stay those of the first part, which is enough to replay an update.
  Parameter& fused = parameters_.emplace_back(*parts.front());
  fused.start = with_tensor(fused.start, joined(parts, [](const Parameter& part) { return &part.weight(); }));
  fused.updated = joined(parts, &Parameter::updated);
  fused.untreated = joined(parts, &Parameter::untreated);
  fused.applied = with_tensor(fused.applied, joined(parts, &Parameter::applied_gradient));
  for (size_t pass = 0; pass < fused.gradients.size(); ++pass) {
    for (const auto moment : {&Accumulation::before, &Accumulation::after}) {
      fused.gradients[pass].*moment = joined(parts, [&](const Parameter& part) {
        return pass < part.gradients.size() ? part.gradients[pass].*moment : nullptr;
      });
    }
  }
  return fused;
}

}  // namespace traindiff
