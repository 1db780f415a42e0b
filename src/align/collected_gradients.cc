#include "align/collected_gradients.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "fingerprint/algebra.h"

namespace traindiff {
namespace {

// Between a sum and what the optimizer got. Scaling and clipping by norm leave it at 1, and 16 bits at 0.9999.
constexpr double kLeastCosineOfSum = 0.99;

bool is_cleared_after(const std::vector<Accumulation>& passes, size_t index) {
  const Fingerprint* next = passes[index + 1].before;
  return next == nullptr || is_zero(*next);
}

// Null unless its gradient was cleared within the step, and all of its gradients can be added.
const Fingerprint* delivered_gradient(const Parameter& parameter) {
  const Fingerprint* delivered = parameter.applied_gradient();
  const std::vector<Accumulation>& passes = parameter.gradients;
  bool is_cleared = false;
  for (size_t index = 0; index + 1 < passes.size(); ++index) is_cleared |= is_cleared_after(passes, index);
  if (!is_cleared || delivered == nullptr || delivered->role != Role::parameter) return nullptr;
  const auto fits = [&](const Fingerprint* each) {
    return each != nullptr && !each->shard && same_parts(*each, *delivered) &&
           each->grid.cells.size() == delivered->grid.cells.size();
  };
  const auto all_fit = [&](const Accumulation& pass) {
    return fits(pass.after) && (pass.before == nullptr || fits(pass.before));
  };
  return std::ranges::all_of(passes, all_fit) ? delivered : nullptr;
}

// At each pass, the products of what was delivered with the sum of all that was made from that pass on.
void add_products(const Parameter& parameter, const Fingerprint& delivered, std::vector<Products>& from) {
  const std::vector<Accumulation>& passes = parameter.gradients;
  std::vector<double> sum(delivered.grid.cells.size());
  size_t index = passes.size();
  for (size_t pass = from.size(); pass-- > 0;) {
    for (; index > 0 && passes[index - 1].pass >= pass; --index) {
      if (index < passes.size() && !is_cleared_after(passes, index - 1)) continue;
      std::ranges::transform(sum, passes[index - 1].after->grid.cells, sum.begin(), std::plus());
    }
    const Products own = products(delivered.grid.cells, sum);
    from[pass] = {from[pass].aa + own.aa, from[pass].bb + own.bb, from[pass].ab + own.ab};
  }
}

bool add_up(std::vector<Accumulation>& passes, size_t first_pass, std::deque<Fingerprint>& sums) {
  const std::vector<Accumulation> own = passes;
  const Fingerprint* taken = nullptr;  // all that has been moved elsewhere so far
  const auto with_taken = [&](const Fingerprint* gradient) {
    if (gradient == nullptr) return taken;
    add_term(sums.emplace_back(*gradient), *taken);
    return static_cast<const Fingerprint*>(&sums.back());
  };
  for (size_t index = 1; index < own.size(); ++index) {
    if (own[index - 1].pass >= first_pass && is_cleared_after(own, index - 1)) taken = passes[index - 1].after;
    if (taken != nullptr)
      passes[index] = {with_taken(own[index].before), with_taken(own[index].after), own[index].pass};
  }
  return taken != nullptr;
}

}  // namespace

bool follow_collected_gradients(std::deque<Parameter>& parameters, size_t passes, std::deque<Fingerprint>& sums) {
  std::vector<Parameter*> followed;
  std::vector<Products> from(passes + 1);
  for (Parameter& parameter : parameters) {
    if (const Fingerprint* delivered = delivered_gradient(parameter)) {
      followed.push_back(&parameter);
      add_products(parameter, *delivered, from);
    }
  }
  const auto cosine = [](const Products& each) {
    const double value = each.ab / std::sqrt(each.aa * each.bb);
    return std::isfinite(value) ? value : 0;
  };
  // Of equally good ones the latest, which assumes least.
  const auto best = std::ranges::max_element(from.rbegin(), from.rend(), {}, cosine);
  if (cosine(*best) < kLeastCosineOfSum) return false;
  bool has_added = false;
  for (Parameter* each : followed)
    has_added |= add_up(each->gradients, static_cast<size_t>(from.rend() - best) - 1, sums);
  return has_added;
}

}  // namespace traindiff
