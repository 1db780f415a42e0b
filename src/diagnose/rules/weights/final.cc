#include "diagnose/rules/prelude.h"

namespace traindiff::rules::weights_final {
namespace {

constexpr std::string_view kExplanation = R"(
It also covers what recorded runs end with: a change after the last update, or a copy of the model that is never called,
such as a moving average.
)";

void describe(const FinalPair& pair, const std::string& difference, Finding& finding) {
  if (pair.is_copy) {
    finding.summary = fmt::format(
        "It belongs to a copy of the model that is never called, such as a running average or the best weights so far, "
        "and {} when the runs end. The trained weights do not explain that.",
        difference);
    finding.fix = "compare how and when the two runs update that copy, and an average's decay.";
  } else if (pair.moved_a == true || pair.moved_b == true) {
    finding.run = pair.moved_a == pair.moved_b ? Side::both : side(pair.moved_b == true);
    finding.summary = fmt::format("{} changed it after its last update, and it {} when the runs end.",
                                  finding.run == Side::both ? "Both runs" : letter(finding.run == Side::b), difference);
    finding.fix = "look for a load, a cast, a merge or an average that writes to it after the training.";
  } else {
    finding.summary = fmt::format("It {} when the runs end, and no update explains that.", difference);
    finding.fix = "look for code that writes to it outside the optimizer, such as an average, a copy or a load.";
  }
}

std::string difference_of(const Gap& gap) {
  if (gap.integers) return "holds other integers";
  return gap.nonfinite_differs ? "has other counts of NaN and Inf" : "differs by " + rough(gap.error);
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  const auto values_of = [](const FinalPair& pair) {
    return std::array{pair.gap.norm_a, pair.gap.norm_b, pair.gap.distance};
  };
  std::set<std::array<double, 3>> in_copies;
  for (const FinalDifference& each : m.final_values) {
    if (each.pair.is_copy) in_copies.insert(values_of(each.pair));
  }
  for (const FinalDifference& each : m.final_values) {
    // Both runs have loaded their copy into the model, as is done with an average.
    if (!each.pair.is_copy && in_copies.contains(values_of(each.pair))) continue;
    Finding finding = m.finding(Cause::weights_values, Phase::update, each.pair.name);
    finding.evidence = {{"error", each.error}};
    if (each.is_rearranged) {
      finding.summary = fmt::format(
          "When the runs end, some of its values or rows are in other places. It differs by {}.", rough(each.error));
      finding.fix = "compare how the two runs load, permute or index it, from before the first step on.";
    } else {
      describe(each.pair, difference_of(each.pair.gap), finding);
      finding.evidence.emplace("tolerance", each.tolerance);
    }
    out.fault(finding, {.effect_of = EffectOf::anything, .group = each.pair.is_copy ? "copy" : "final"});
  }
}

}  // namespace

Rule rule() { return {Cause::weights_values, kExplanation, diff_step}; }

}  // namespace traindiff::rules::weights_final
