#include "diagnose/measure/factors.h"
#include "diagnose/rules/between_ranks.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::grad_local_clipping {
namespace {

constexpr std::string_view kExplanation = R"(
Clipping is one factor for the whole model. The finding says when a rank or a stage takes the norm of its own part, and
when only some of the ranks that hold a parameter clip its gradient.
)";

struct Part {
  int64_t rank = 0;
  double norm = 0;  // at the optimizer
  double unit = kFloat32Unit;
  uint64_t content = 0;
  std::vector<double> factors;  // from backward to the optimizer, of the gradients that were only multiplied
  size_t others = 0;            // the rest, which were reduced in between

  // Nothing unless it is one factor for most of them.
  std::optional<double> factor() const {
    if (factors.empty() || factors.size() < others) return std::nullopt;
    const auto [least, most] = std::ranges::minmax(factors);
    return most <= least * (1 + kNormError + (4 * unit)) ? std::optional(least) : std::nullopt;
  }
};

// The number by which `from` was multiplied to give `to`; nothing if they differ in another way.
std::optional<double> factor_between(const Fingerprint& from, const Fingerprint& to) {
  const Gap gap = measure(from, to);
  const bool is_multiple = gap.fit == Gap::Fit::grids && gap.norm_a > 0 &&
                           gap.rest * std::max(gap.norm_a, gap.norm_b) <= (kNormError + (2 * gap.unit)) * gap.norm_b;
  return is_multiple ? std::optional(gap.norm_b / gap.norm_a) : std::nullopt;
}

std::vector<Part> read_parts(const IndexedStep& step) {
  std::map<int64_t, Part> parts;
  for (const ranks::Spread& spread : step.ranks->parameters) {
    for (const ranks::Holder& holder : spread.pieces | std::views::join) {
      const Parameter& own = *holder.parameter;
      const Fingerprint* applied = own.applied_gradient();
      if (applied == nullptr || is_zero(*applied)) continue;
      Part& part = parts.try_emplace(holder.rank->number, Part{holder.rank->number}).first->second;
      part.norm = std::hypot(part.norm, std::sqrt(applied->statistics.sum_squares) / own.applied_scale());
      part.unit = std::max(part.unit, rounding_unit(applied->dtype));
      part.content += applied->hash;
      if (applied->statistics.count <= kFewValues) continue;
      if (const auto factor = own.gradient() == nullptr ? std::nullopt : factor_between(*own.gradient(), *applied)) {
        part.factors.push_back(*factor);
      } else {
        ++part.others;
      }
    }
  }
  const auto values = parts | std::views::values;
  return {values.begin(), values.end()};
}

// Of the stages that a rank runs, each shard counted once.
double stage_norm(const IndexedStep& step, int64_t rank) {
  double squares = 0;
  for (const Parameter& parameter : step.parameters) {
    const ranks::Spread* spread = step.ranks->find(parameter.name);
    const auto is_on_rank = [&](const ranks::Holder& holder) { return holder.rank->number == rank; };
    if (spread == nullptr || parameter.applied_gradient() == nullptr ||
        std::ranges::none_of(spread->pieces | std::views::join, is_on_rank))
      continue;
    squares += parameter.applied_gradient()->statistics.sum_squares / std::pow(parameter.applied_scale(), 2);
  }
  return std::sqrt(squares);
}

double applied_norm(const ranks::Holder& holder) {
  return std::sqrt(holder.parameter->applied_gradient()->statistics.sum_squares) / holder.parameter->applied_scale();
}

// The smallest copies of all gradients together have a threshold's norm, and other copies were left as they were.
std::optional<Finding> find_unclipped_copies(const IndexedStep& step) {
  const auto applied = [](const Parameter& parameter) { return parameter.applied_gradient(); };
  Finding finding{.cause = Cause::grad_clip, .phase = Phase::update, .count = 0};
  double clipped_norm = 0;
  double unit = kFloat32Unit;
  double excess = 1;
  std::pair<int64_t, int64_t> example;  // a rank that clips, and one that doesn't
  for (const ranks::Spread& spread : step.ranks->parameters) {
    bool is_unclipped = false;
    for (const std::vector<ranks::Holder>& holders : copies_of(spread, applied)) {
      const auto [least, most] = std::ranges::minmax(holders, {}, applied_norm);
      const Fingerprint& large = *most.parameter->applied_gradient();
      clipped_norm = std::hypot(clipped_norm, applied_norm(least));
      unit = std::max(unit, rounding_unit(large.dtype));
      const double slack = kNormError + (4 * unit);
      if (applied_norm(most) <= applied_norm(least) * (1 + slack)) continue;
      const std::optional<double> factor = factor_between(*least.parameter->applied_gradient(), large);
      // After a reduction by hand it is no multiple of what backward left.
      const Fingerprint* left = most.parameter->gradient();
      const double own_factor = left == nullptr ? 1 : factor_between(*left, large).value_or(1);
      const auto is_factor = [&](const auto& count) { return std::abs((*factor / count.first) - 1) <= slack; };
      if (!factor || (large.statistics.count > kFewValues && std::abs(own_factor - 1) > slack) ||
          std::ranges::any_of(step.ranks->counts(), is_factor))
        return std::nullopt;
      if (!finding.where) {
        finding.where = spread.name;
        excess = *factor;
        example = {least.rank->number, most.rank->number};
      }
      ranks::unite(finding.ranks, ranks::ranks_of(holders));
      is_unclipped = true;
    }
    finding.count += is_unclipped ? 1 : 0;
  }
  if (!finding.where || !is_threshold(clipped_norm, unit)) return std::nullopt;
  finding.summary = fmt::format(
      "Ranks {0} and {1} hold copies of it. Rank {0}'s gradient is clipped, so that the whole model's have a norm of "
      "{2:.4g}, and rank {1}'s reaches its optimizer {3} times as large.",
      example.first, example.second, clipped_norm, precise(excess));
  finding.evidence = {{"threshold", clipped_norm}, {"factor", excess}};
  finding.fix = "clip on every rank: count each copy once in the norm, and multiply all copies by the factor.";
  return finding;
}

void find(const IndexedStep& step, std::vector<Finding>& findings) {
  if (!has_updated(step)) return;
  if (std::optional<Finding> finding = find_unclipped_copies(step)) {
    findings.push_back(std::move(*finding));
    return;
  }
  const std::vector<Part> parts = read_parts(step);
  if (parts.size() < 2) return;
  const bool by_factors = std::ranges::all_of(parts, [](const Part& part) { return part.factor().has_value(); });
  const Part& clipped = *std::ranges::min_element(
      parts, {}, [&](const Part& part) { return by_factors ? part.factor().value_or(1) : -part.norm; });
  const auto differs = [&](const Part& part) {
    // Where the factors are unknown, two parts of the model that have the very same norm give it away.
    const double slack = kNormError + (4 * part.unit);
    return by_factors ? part.factor().value_or(1) > clipped.factor().value_or(1) * (1 + slack)
                      : part.content != clipped.content && part.unit == kFloat32Unit &&
                            part.norm > clipped.norm * (1 - (slack / 4));
  };
  const auto other = std::ranges::find_if(parts, differs);
  if (other == parts.end()) return;
  std::optional<double> threshold = threshold_of(clipped.norm, clipped.unit, step);
  const bool by_stage =
      by_factors && step.ranks->stages > 1 && threshold_of(stage_norm(step, clipped.rank), clipped.unit, step);
  if (by_stage) threshold = threshold_of(stage_norm(step, clipped.rank), clipped.unit, step);
  // One that clipped by its own norm would have no larger one.
  const auto norm_of = [&](const Part& part) { return by_stage ? stage_norm(step, part.rank) : part.norm; };
  if (!threshold || norm_of(*other) > norm_of(clipped) * (1 + kNormError + (4 * other->unit))) return;

  Finding finding{.cause = Cause::grad_clip,
                  .phase = Phase::update,
                  .where = std::string(step.parameters.front().name),
                  .count = std::ssize(step.parameters),
                  .evidence = {{"threshold", *threshold}}};
  for (const Part& part : parts) finding.ranks.push_back(part.rank);
  finding.summary =
      fmt::format("Each {} clips to {:.4g} by the norm of its own gradients, and not by the whole model's.",
                  by_stage ? "stage" : "rank", *threshold);
  if (by_factors) {
    finding.summary +=
        fmt::format(" Rank {} multiplies them by {} and rank {} by {}.", clipped.rank,
                    precise(clipped.factor().value_or(1)), other->rank, precise(other->factor().value_or(1)));
  }
  finding.fix =
      "all-reduce the squared norm over all the ranks that hold a part of the model, counting each copy once, and clip "
      "by that.";
  findings.push_back(std::move(finding));
}

}  // namespace

Rule rule() { return between_ranks({Cause::grad_clip, kExplanation}, {.find = find, .explains_gradients = true}); }

}  // namespace traindiff::rules::grad_local_clipping
