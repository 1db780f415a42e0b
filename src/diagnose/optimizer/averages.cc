#include "diagnose/optimizer/averages.h"

#include <fmt/format.h>

#include <cmath>

#include "diagnose/optimizer/declared.h"
#include "fingerprint/algebra.h"

namespace traindiff::optimizer {
namespace {

// Two numbers are fitted, and these many probes leave enough to test them on.
constexpr int64_t kFewestFitted = 8;
// Of the state's norm: a few roundings in float32.
constexpr double kExactFit = 1e-6;
// The squared sine of the angle between state and gradient, below which their shares can't be told apart.
constexpr double kLeastAngle = 0.01;
// Ten times what a fit within those bounds can be off by.
constexpr double kSameShare = 1e-4;

const Probes* probes_of(const std::map<std::string_view, const Event*>& states, std::string_view name,
                        const Parameter& parameter) {
  const auto found = states.find(name);
  if (found == states.end() || !found->second->tensor) return nullptr;
  return found->second->tensor->shape == parameter.weight().shape ? &found->second->tensor->probes : nullptr;
}

std::optional<double> fitted_share(const Probes& old, const Probes& term, const Probes& after) {
  const Products basis = products(old, term);
  const double determinant = (basis.aa * basis.bb) - (basis.ab * basis.ab);
  if (basis.cells < kFewestFitted || !(determinant > kLeastAngle * basis.aa * basis.bb)) return std::nullopt;
  const double with_old = products(after, old).ab;
  const double with_term = products(after, term).ab;
  const double beta = ((with_old * basis.bb) - (with_term * basis.ab)) / determinant;
  const double factor = ((with_term * basis.aa) - (with_old * basis.ab)) / determinant;
  Probes replayed(after.size());
  for (size_t i = 0; i < after.size(); ++i) replayed[i] = (beta * old[i]) + (factor * term[i]);
  const Products fit = products(after, replayed);
  // A state that is mostly the new term hides the share of the old.
  const bool is_sharp = fit.aa * kLeastAngle < basis.aa;
  return is_sharp && fit.dd <= kExactFit * kExactFit * fit.aa ? std::optional(beta) : std::nullopt;
}

bool same_share(double a, double b) { return std::abs(a - b) < kSameShare; }

}  // namespace

std::optional<double> kept_share(const Parameter& parameter, std::string_view state, const Probes& gradient) {
  const Probes* old = probes_of(parameter.state, state, parameter);
  const Probes* after = probes_of(parameter.updated_state, state, parameter);
  if (old == nullptr || after == nullptr || old->size() != gradient.size() || after->size() != gradient.size())
    return std::nullopt;
  if (const auto beta = fitted_share(*old, gradient, *after)) return beta;
  Probes squares = gradient;
  for (double& value : squares) value *= value;
  return fitted_share(*old, squares, *after);
}

void Averages::add(int64_t step, const ParameterPair& pair, const Update& a, const Update& b) {
  if (pair.updated->same_bits || pair.b->group == nullptr) return;
  for (const auto& [state, event] : pair.a->updated_state) {
    const std::optional<double> in_a = kept_share(*pair.a, state, a.gradient);
    const std::optional<double> in_b = kept_share(*pair.b, state, b.gradient);
    // One that keeps nothing has lost its state.
    if (!in_a || !in_b || same_share(*in_a, *in_b) || same_share(*in_a, 0) || same_share(*in_b, 0)) continue;
    // And one that keeps all beside an average has left this update out.
    if (same_share(*in_a, 1) || same_share(*in_b, 1)) continue;
    const Seen now{step, *in_a, *in_b};
    const Seen before = std::exchange(last_[{std::string(pair.a->name), std::string(state)}], now);
    // A share that changes may be a bias correction that one run applies to the state, and the other afterwards.
    if (!same_share(before.a, now.a) || !same_share(before.b, now.b)) continue;
    if (!first_) {
      Finding finding = update_finding(Cause::optim_betas, before.step, pair.a->name);
      finding.summary = fmt::format("At each step, b's {} keeps {:.4g} of its old {}, and a's {:.4g}.",
                                    class_of(*pair.b->group), now.b, state, now.a);
      finding.evidence = {{"state", std::string(state)}, {"a", now.a}, {"b", now.b}};
      finding.fix = fmt::format("make b's step multiply the old {} by {:.4g}.", state, now.a);
      first_.emplace(std::move(finding));
    }
    if (text(first_->finding.evidence, "state") == state) first_->add(pair.a->name, {}, {});
  }
}

std::optional<Finding> Averages::finding() const { return first_ ? std::optional(first_->finding) : std::nullopt; }

}  // namespace traindiff::optimizer
