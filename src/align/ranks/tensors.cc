#include "align/ranks/tensors.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "align/gap.h"
#include "fingerprint/algebra.h"

namespace traindiff::ranks {
namespace {

// Slices of a saturated activation can be within a few percent of each other, so this stays far below that.
constexpr double kCopyError = 1e-4;

std::optional<Fingerprint> join_one_place(const Tensors& tensors, Unequal unequal) {
  Fingerprint joined = *tensors.front();
  if (unequal == Unequal::first) return joined;
  Tensors distinct{tensors.front()};
  for (const Fingerprint* tensor : tensors) {
    if (std::ranges::any_of(distinct, [&](const Fingerprint* known) { return are_copies(*known, *tensor); })) continue;
    distinct.push_back(tensor);
    if (unequal == Unequal::loose) {
      add_piece(joined, *tensor);
    } else if (same_parts(joined, *tensor) && joined.role != Role::batch) {
      add_term(joined, *tensor);
    } else {
      return std::nullopt;
    }
  }
  return joined;
}

}  // namespace

bool are_copies(const Fingerprint& a, const Fingerprint& b) {
  if (a.shape != b.shape || a.shard != b.shard) return false;
  if (a.hash == b.hash) return a.role != Role::probes || a.probes == b.probes;
  if (!is_floating(a.dtype) || a.grid.cells.empty() || !same_parts(a, b)) return false;
  const Products sums = products(a.grid.cells, b.grid.cells);
  const double allowed = kCopyError + rounding_unit(a.dtype);
  return sums.dd <= allowed * allowed * sums.aa;
}

std::optional<Fingerprint> join(const Tensors& tensors, Unequal unequal) {
  std::map<std::pair<Shape, Shape>, Tensors> places;
  Tensors wholes;
  for (const Fingerprint* tensor : tensors) {
    if (!tensor->shard) {
      wholes.push_back(tensor);
    } else if (element_count(tensor->shard->shape) > 0) {
      places[{tensor->shard->offset, tensor->shard->shape}].push_back(tensor);
    }
  }
  if (!wholes.empty()) return join_one_place(wholes, unequal);
  std::optional<Fingerprint> joined;
  for (const auto& [place, holders] : places) {
    std::optional<Fingerprint> box = join_one_place(holders, unequal);
    if (!box) return std::nullopt;
    if (!joined) {
      joined = std::move(box);
      continue;
    }
    try {
      add_box(*joined, *box);
    } catch (const std::invalid_argument&) {  // the ranks do not agree on what the tensor is
      return std::nullopt;
    }
  }
  return joined;
}

}  // namespace traindiff::ranks
