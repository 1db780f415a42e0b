#include "diagnose/rules/between_ranks.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::grad_unsynced {
namespace {

constexpr std::string_view kExplanation = R"(
Ranks that hold copies of a parameter give their optimizers different gradients for it.

It is left out of the reduction: the wrapper ignores it or was made before it, the script calls the module inside the
wrapper, or `no_sync` is never left. Norms under sequence parallelism, a router under expert parallelism and a weight
that two stages share need a reduction of their own.
)";

using ranks::Holder;

// A sum that the framework knows to be pending is reduced inside the optimizer.
const Fingerprint* final_gradient(const Parameter& parameter) {
  return parameter.applied != nullptr && !parameter.applied->attributes.contains("@partial")
             ? parameter.applied_gradient()
             : nullptr;
}

double typical_size(const IndexedStep& step) {
  double squares = 0;
  double count = 0;
  for (const Parameter& parameter : step.parameters) {
    if (parameter.applied_gradient() == nullptr) continue;
    squares += parameter.applied_gradient()->statistics.sum_squares;
    count += static_cast<double>(parameter.applied_gradient()->statistics.count);
  }
  return count > 0 ? std::sqrt(squares / count) : 0;
}

std::optional<Finding> find_absent(const ranks::Spread& spread) {
  std::vector<Holder> all;
  std::vector<Holder> lacking;
  bool any = false;
  for (const Holder& holder : spread.pieces | std::views::join) {
    const Parameter& own = *holder.parameter;
    if (own.applied == nullptr || own.weight().statistics.count == 0) continue;
    all.push_back(holder);
    if (own.applied_gradient() == nullptr) lacking.push_back(holder);
    any |= own.applied_gradient() != nullptr && !is_zero(*own.applied_gradient());
  }
  if (lacking.empty() || !any) return std::nullopt;
  const bool sharded = spread.pieces.size() > 1 || lacking.front().parameter->weight().shard;
  return Finding{.cause = sharded ? Cause::grad_missing : Cause::grad_unsynced,
                 .phase = Phase::backward,
                 .where = spread.name,
                 .ranks = ranks::ranks_of(sharded ? lacking : all),
                 .summary = fmt::format("Rank {}'s optimizer gets no gradient for its {}, and another rank's does.",
                                        lacking.front().rank->number, sharded ? "shard" : "copy"),
                 .fix = sharded ? "check that every rank attaches its part of the reduced gradient."
                                : "reduce it on every rank, with zeros where a rank has none, and keep the result."};
}

// A few values fit some factor by chance, so they count as scaled only beside larger gradients that are.
std::optional<Finding> find_unequal(const ranks::Spread& spread, double typical, bool others_are_scaled) {
  std::optional<Finding> found;
  for (const std::vector<Holder>& holders : copies_of(spread, final_gradient)) {
    const Fingerprint& first = *holders.front().parameter->applied_gradient();
    for (const Holder& holder : holders) {
      if (holder.parameter->applied_gradient()->hash == first.hash) continue;
      const Gap gap = measure(first, *holder.parameter->applied_gradient());
      const Incoming rounding{.gain = kBackwardGain};
      const double share = std::min(1.0, gap.rms() / (kCancelledGradient * typical));
      if (!(gap.error * share > tolerance(rounding, gap))) continue;
      if (!found) {
        found = {.cause = Cause::grad_unsynced,
                 .phase = Phase::backward,
                 .where = spread.name,
                 .evidence = {{"error", gap.error}}};
        const std::string pair =
            fmt::format("Ranks {} and {} hold copies of it", holders.front().rank->number, holder.rank->number);
        const bool tied = holder.stage != holders.front().stage;
        found->summary = fmt::format("{}{}, and their optimizers get gradients that differ by {}, so the copies part.",
                                     pair, tied ? " in two stages" : "", rough(gap.error));
        found->fix =
            tied ? "all-reduce the two stages' gradients of the tied weight before the update."
                 : "reduce its gradient over all the ranks that hold it. Look for a parameter that the wrapper ignores "
                   "or got after wrapping, a call that goes round the wrapper, or synchronisation that is left off.";
        if ((gap.count > kFewValues || others_are_scaled) && gap.norm_a > 0 && gap.norm_b > 0 &&
            is_pure_factor(gap, rounding)) {
          found->cause = Cause::grad_scale;
          found->summary = fmt::format("{}, and the second's optimizer gets {} times the first's gradient.", pair,
                                       precise(1 + gap.scale));
          found->evidence.emplace("factor", 1 + gap.scale);
          found->fix = "scale and clip the gradients by the same number on every rank.";
        }
      }
      ranks::unite(found->ranks, ranks::ranks_of(holders));
      break;
    }
  }
  return found;
}

void find(const IndexedStep& step, std::vector<Finding>& findings) {
  if (!has_updated(step)) return;
  const double typical = typical_size(step);
  for (const bool others_are_scaled : {false, true}) {
    findings.clear();
    for (const ranks::Spread& spread : step.ranks->parameters) {
      std::optional<Finding> finding = find_absent(spread);
      if (!finding) finding = find_unequal(spread, typical, others_are_scaled);
      if (finding) add_place(findings, std::move(*finding));
    }
    if (std::ranges::count(findings, Cause::grad_scale, &Finding::cause) == 0) return;
  }
}

}  // namespace

Rule rule() { return between_ranks({Cause::grad_unsynced, kExplanation}, {.find = find, .explains_gradients = true}); }

}  // namespace traindiff::rules::grad_unsynced
