#include "diagnose/optimizer/terms.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "diagnose/measure/step.h"
#include "diagnose/measure/update_terms.h"
#include "diagnose/optimizer/averages.h"
#include "diagnose/optimizer/settings.h"
#include "finding/words.h"
#include "fingerprint/algebra.h"

namespace traindiff::optimizer {
namespace {

// Two factors, or two estimates of one, that are the same in bfloat16.
constexpr double kSameFactor = 0.02;
// A term that explains a difference leaves less than a third of it.
constexpr double kMostOfIt = 0.95;
// Two states that are the same after equal gradients. Their probes may be in 16 bits.
constexpr double kEqualProbes = 1e-3;
// Adafactor's floor under a parameter's root mean square.
constexpr double kLeastScale = 1e-3;

struct Measured {
  const ParameterPair* pair;
  UpdateTerms terms;
};
using All = std::vector<Measured>;

Finding worded(Cause cause, std::string summary, std::string fix) {
  Finding finding{.cause = cause};
  finding.summary = std::move(summary);
  finding.fix = std::move(fix);
  return finding;
}

std::optional<double> declared(const Parameter& parameter, std::string_view key) {
  return parameter.group != nullptr ? number(parameter.group->attributes, key) : std::nullopt;
}

bool in_bfloat16(const Measured& each) {
  return is_updated_in_bfloat16(*each.pair->a) || is_updated_in_bfloat16(*each.pair->b);
}

bool has_factor(const Measured& each, double factor) {
  return std::abs(std::log(each.terms.factor / factor)) < kSameFactor + (each.terms.turn / 4);
}

bool keeps_size(const Measured& each) { return has_factor(each, 1); }

std::optional<Finding> by_decay(const StepMeasurements& /*m*/, const All& all) {
  std::vector<Estimate> decays;
  for (const Measured& each : all) {
    const bool is_rest_rounding = in_bfloat16(each) && keeps_size(each);
    if (each.terms.in_decay < kMostOfIt && !is_rest_rounding) return std::nullopt;
    if (each.terms.decay.sure()) decays.push_back(each.terms.decay);
  }
  if (decays.empty()) return std::nullopt;
  const double decay = pooled(decays).value;
  const auto is_other = [&](const Estimate& each) {
    return Estimate{each.value - decay, each.deviation + (kSameFactor * std::abs(decay))}.sure().has_value();
  };
  const char* more = decay > 0 ? "more" : "less";
  if (std::ranges::any_of(decays, is_other)) {
    return worded(Cause::optim_weight_decay, "The difference is a multiple of the weights, and not the same for all.",
                  "give b a's weight decay, and multiply it by the same rate as a does.");
  }
  const double rate = declared(*all.front().pair->b, "lr").value_or(0);
  const std::string amount =
      rate > 0 ? rough(std::abs(decay) / rate) + " times the learning rate" : rough(std::abs(decay));
  return worded(Cause::optim_weight_decay,
                fmt::format("b's update shrinks the weights {} than a's, by {}.", more, amount),
                fmt::format("{} the weight decay that b's step applies by about {}.", decay > 0 ? "lower" : "raise",
                            rate > 0 ? rough(std::abs(decay) / rate) : amount + " of each weight"));
}

// What optimizers multiply a whole matrix's update by.
struct Scaling {
  std::string_view text;
  double (*of)(double rows, double columns, double rms);
};
constexpr std::array kScalings{
    Scaling{"", [](double, double, double) { return 1.0; }},
    Scaling{"sqrt(max(1, rows / columns))", [](double r, double c, double) { return std::sqrt(std::max(1.0, r / c)); }},
    Scaling{"0.2 * sqrt(max(rows, columns))",
            [](double r, double c, double) { return 0.2 * std::sqrt(std::max(r, c)); }},
    Scaling{"sqrt(max(1, columns / rows))", [](double r, double c, double) { return std::sqrt(std::max(1.0, c / r)); }},
    Scaling{"sqrt(rows / columns)", [](double r, double c, double) { return std::sqrt(r / c); }},
    Scaling{"sqrt(max(rows, columns))", [](double r, double c, double) { return std::sqrt(std::max(r, c)); }},
    Scaling{"the weight's root mean square", [](double, double, double rms) { return std::max(kLeastScale, rms); }},
};

double scale_of(const Scaling& scaling, const Fingerprint& weight) {
  const auto count = static_cast<double>(weight.statistics.count);
  const auto rows = static_cast<double>(weight.shape.front());
  return scaling.of(rows, count / rows, std::sqrt(weight.statistics.sum_squares / count));
}

// A factor must also fit those whose updates agree.
All matrices_beside(const StepMeasurements& m, const All& all) {
  std::set<const Event*> groups;
  for (const Measured& each : all) groups.insert(each.pair->b->group);
  All matrices;
  for (const ParameterPair& pair : m.step.parameters) {
    if (!groups.contains(pair.b->group) || pair.a->weight().shape.size() < 2) continue;
    if (const auto terms = update_terms(pair)) matrices.push_back({&pair, *terms});
  }
  return matrices;
}

std::optional<Finding> by_scaling(const All& matrices) {
  for (const Scaling& in_a : kScalings) {
    for (const Scaling& in_b : kScalings) {
      const auto fits = [&](const Measured& each) {
        const Fingerprint& weight = each.pair->a->weight();
        return has_factor(each, scale_of(in_b, weight) / scale_of(in_a, weight));
      };
      if (&in_a == &in_b || !std::ranges::all_of(matrices, fits)) continue;
      const auto step = [](std::string_view verb, const Scaling& by) {
        return by.text.empty() ? std::string() : fmt::format("{} {}", verb, by.text);
      };
      const char* both = in_a.text.empty() || in_b.text.empty() ? "" : ", ";
      return worded(Cause::optim_rule,
                    fmt::format("In each matrix of its group, b's is a's {}{}{}.", step("times", in_b), both,
                                step("divided by", in_a)),
                    in_a.text.empty()
                        ? fmt::format("don't multiply b's update by {}.", in_b.text)
                        : fmt::format("multiply b's update by {}{}{}.", in_a.text, both, step("in place of", in_b)));
    }
  }
  return std::nullopt;
}

std::optional<Finding> by_size(const StepMeasurements& m, const All& all) {
  const auto keeps_direction = [](const Measured& each) {
    return in_bfloat16(each) || each.terms.turn < std::abs(std::log(each.terms.factor)) / 10;
  };
  const All matrices = matrices_beside(m, all);
  if (matrices.empty() || std::ranges::all_of(matrices, keeps_size) || !std::ranges::all_of(all, keeps_direction))
    return std::nullopt;
  const double factor =
      std::ranges::min(matrices, {}, [](const Measured& each) { return each.terms.turn; }).terms.factor;
  const auto all_have = [&](double wanted) {
    return std::ranges::all_of(matrices, [&](const Measured& each) { return has_factor(each, wanted); });
  };
  const double rate_a = declared(*all.front().pair->a, "lr").value_or(0);
  const double rate_b = declared(*all.front().pair->b, "lr").value_or(0);
  if (rate_a > 0 && rate_b > 0 && differ(rate_a, rate_b) && all_have(rate_b / rate_a)) {
    return worded(Cause::optim_lr, fmt::format("b's learning rate is {} and a's {}.", precise(rate_b), precise(rate_a)),
                  fmt::format("set lr={} in b.", precise(rate_a)));
  }
  // Matrices that are all alike would fit a formula by chance.
  if (matrices.size() > 1 && !all_have(factor)) {
    if (auto found = by_scaling(matrices)) return found;
  }
  // Fewer rounds of Muon's iteration also give a smaller update, and turn it too.
  if (!std::ranges::all_of(all, [](const Measured& each) { return each.terms.turn < 2 * kCoarsestMatch; }))
    return std::nullopt;
  return worded(Cause::optim_rule,
                all_have(factor) ? "It has a's direction, and that factor in each matrix of its group."
                                 : "It has a's direction, and a factor that depends on the parameter.",
                "compare what multiplies a parameter's whole update: a constant, a factor from its shape or its norm, "
                "or a threshold at which the update is clipped.");
}

bool hold_alike(const Event& a, const Event& b) {
  if (!a.tensor || !b.tensor || a.tensor->probes.size() != b.tensor->probes.size()) return false;
  const Products sums = products(a.tensor->probes, b.tensor->probes);
  return sums.aa > 0 && sums.dd < kEqualProbes * kEqualProbes * sums.aa;
}

// Empty unless it has the same probes before and after.
Probes change_of(const Parameter& parameter, std::string_view state) {
  const auto after = parameter.updated_state.find(state);
  const Probes& before = parameter.state.at(state)->tensor->probes;
  if (after == parameter.updated_state.end() || !after->second->tensor) return {};
  Probes change = after->second->tensor->probes;
  if (change.size() != before.size()) return {};
  for (size_t i = 0; i < change.size(); ++i) change[i] -= before[i];
  return change;
}

// Two averages of one value that start alike move in proportion to 1 - beta. That needs no knowledge of the value, such
// as the mean square of a row. States are paired by what they hold, since each implementation has its own names.
std::optional<Finding> by_pace_of_state(const StepMeasurements& /*m*/, const All& all) {
  const ParameterPair& pair = *all.front().pair;
  for (const auto& [name_a, a] : pair.a->state) {
    for (const auto& [name_b, b] : pair.b->state) {
      if (name_a == "weight" || name_b == "weight" || !hold_alike(*a, *b)) continue;
      const Probes x = change_of(*pair.a, name_a);
      const Probes y = change_of(*pair.b, name_b);
      if (x.size() != y.size()) continue;
      const Products sums = products(x, y);
      const bool is_proportional = sums.ab * sums.ab > (1 - kEqualProbes * kEqualProbes) * sums.aa * sums.bb;
      if (sums.cells < kProbeCount / 2 || !is_proportional || sums.ab < 0 || !differ(sums.ab, sums.aa, kSameFactor))
        continue;
      return worded(
          Cause::optim_betas,
          fmt::format("b's {} starts this step as a's does, and moves {:.3g} times as far.", name_b, sums.ab / sums.aa),
          fmt::format("give b's {} the decay rate of a's, and the same dependence on the step.", name_b));
    }
  }
  return std::nullopt;
}

std::optional<Finding> by_lean(const StepMeasurements& m, const All& all) {
  std::vector<Estimate> leans;
  for (const Measured& each : all) leans.push_back(each.terms.lean);
  const std::optional<double> lean = pooled(leans).sure();
  const ParameterPair& pair = *all.front().pair;
  const std::optional<Update> a = read_update(*pair.a, m.step.a);
  const std::optional<Update> b = read_update(*pair.b, m.step.b);
  if (!lean || !a || !b || m.step.index == 0 || pair.a->updated_state.size() != 1) return std::nullopt;
  const std::string_view state = pair.a->updated_state.begin()->first;
  const std::optional<double> kept = kept_share(*pair.a, state, a->gradient);
  if (!kept || differ(*kept, kept_share(*pair.b, state, b->gradient).value_or(0), kEqualProbes)) return std::nullopt;
  return worded(Cause::optim_rule,
                fmt::format("Both keep {:.4g} of their old {}, and b's update is {} this step's gradient than a's.",
                            *kept, state, *lean > 0 ? "closer to" : "further from"),
                fmt::format("mix the gradient and {} in b's update as a does: Nesterov momentum adds the gradient to "
                            "it once more, and plain momentum takes it as it is.",
                            state));
}

std::optional<Finding> by_precision(const StepMeasurements& /*m*/, const All& all) {
  for (const bool in_b : {false, true}) {
    const auto only_there = [&](const Measured& each) {
      return is_updated_in_bfloat16(in_b ? *each.pair->b : *each.pair->a) &&
             !is_updated_in_bfloat16(in_b ? *each.pair->a : *each.pair->b) && keeps_size(each);
    };
    if (!std::ranges::all_of(all, only_there)) continue;
    return worded(
        Cause::optim_rule,
        fmt::format("{}'s is computed in bfloat16, and {}'s shows no sign of that.", letter(in_b), letter(!in_b)),
        "compute both updates in one dtype.");
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> differing_term(const StepMeasurements& m) {
  All all;
  for (const UpdateDifference& each : m.updates) {
    // A weight in 16 bits rounds most of its update away.
    if (each.is_16_bit_rounding || each.pair->weight.unit > kFloat32Unit) continue;
    if (const auto terms = update_terms(*each.pair)) all.push_back({each.pair, *terms});
  }
  if (all.empty()) return std::nullopt;
  for (const auto search : {by_decay, by_pace_of_state, by_size, by_lean, by_precision}) {
    if (auto found = search(m, all)) return found;
  }
  return std::nullopt;
}

}  // namespace traindiff::optimizer
