// Without detail there is no local rule. What is left is a sudden jump in the gap between the runs' curves.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"
#include "trace/step_summary.h"

namespace traindiff {
namespace {

// Amplified rounding grows by a small factor in each step.
constexpr double kJump = 100;
// Once the runs have parted at all, a flipped near-tie can move the loss at a stroke, by up to about this much.
constexpr double kFlip = 0.05;
// The gradient jumps at every kink, where the loss only bends.
constexpr double kGradientFlip = 0.6;

std::optional<double> weight_norm(const IndexedStep& step) {
  const std::vector<const Event*> totals = step.all(Kind::total);
  const auto found = std::ranges::find(totals, "weight", &Event::name);
  return found == totals.end() ? std::nullopt : number((*found)->attributes, "@norm");
}

}  // namespace

void CurveRule::judge(Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  unit_ = std::max(unit_, inquiry.forward.unit);
  if (step.detailed()) factor_ = inquiry.loss_factor;
  if (!step.complete()) return;
  struct Curve {
    const char* name;
    Phase phase;
    std::optional<double> a;
    std::optional<double> b;
    double factor;
  };
  const bool skipped = step.a.skipped || step.b.skipped;
  const auto curves = {Curve{"loss", Phase::loss, step_loss(step.a.step()), step_loss(step.b.step()), factor_},
                       Curve{"gradient norm", Phase::backward, skipped ? std::nullopt : gradient_norm(step.a.step()),
                             gradient_norm(step.b.step()), factor_},
                       Curve{"weights' norm", Phase::update, weight_norm(step.a), weight_norm(step.b), 1}};
  // Runs that have been the same bit for bit have no rounding to amplify, and nothing to flip.
  const bool same_so_far = drift_ == 0 && step.index > 0;
  const double rounding = same_so_far ? kBackwardGain * kFloat32Unit + 4 * unit_ : kJump * (drift_ + unit_);
  drift_ = std::max(drift_, inquiry.weight_error + inquiry.forward.error + inquiry.backward.error);
  for (const Curve& curve : curves) {
    if (!curve.a || !curve.b) continue;
    const double a = *curve.a;
    const double b = *curve.b / curve.factor;
    const bool finite = std::isfinite(a) && std::isfinite(b);
    const double gap = finite && a != b ? std::abs(b - a) / std::max(std::abs(a), std::abs(b)) : 0;
    const bool one_nonfinite = std::isfinite(a) != std::isfinite(b);
    const double allowed = rounding + (same_so_far ? 0 : curve.phase == Phase::backward ? kGradientFlip : kFlip);
    drift_ = std::max(drift_, gap);
    if (step.detailed() || inquiry.faulted || (gap <= allowed && !one_nonfinite)) continue;
    Finding finding = inquiry.finding(one_nonfinite ? "nonfinite.origin" : "unexplained", curve.phase);
    if (one_nonfinite) finding.run = side(std::isfinite(a));
    finding.summary =
        fmt::format("The {} is {:.7g} in a and {:.7g} in b, far further apart than before. This step has no detail.",
                    curve.name, a, *curve.b);
    finding.evidence = {{"a", a}, {"b", *curve.b}};
    const int64_t index = step.a.step().index;
    finding.fix = fmt::format("record both runs again with --steps {}:{}.", std::max<int64_t>(index - 2, 0), index + 2);
    inquiry.report(finding, "curve");
  }
}

}  // namespace traindiff
