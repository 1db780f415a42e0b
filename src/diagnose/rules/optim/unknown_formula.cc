#include "diagnose/optimizer/terms.h"
#include "diagnose/rules/prelude.h"
#include "fingerprint/algebra.h"

namespace traindiff::rules::optim_unknown_formula {
namespace {

constexpr std::string_view kExplanation = R"(
Where no known formula fits, the two updates are compared directly. With equal gradients and settings, only the formula
or the state is left. The finding names the term where the difference shows it: a weight decay, a factor from the shape
or the norm, a moving average's decay rate, or the share of this step's gradient, as in Nesterov momentum.
)";

// Fewer values than this can be proportional by chance.
constexpr int64_t kFewestProportional = 4;

// Whether a state is a multiple of the gradient or of its square, and so holds nothing of earlier steps.
bool is_memoryless(const std::vector<double>& state, const std::vector<double>& gradient) {
  return std::ranges::any_of(std::array{1, 2}, [&](int power) {
    std::vector<double> powers = gradient;
    for (double& value : powers) value = std::pow(value, power);
    const Products sums = products(state, powers);
    return sums.cells >= kFewestProportional && sums.ab * sums.ab > (1 - 1e-9) * sums.aa * sums.bb;
  });
}

// A state that the step rebuilds from nothing in one run, and carries on in the other.
std::optional<std::pair<bool, std::string_view>> forgotten_state(const ParameterPair& pair) {
  for (const auto& [key, updated] : pair.a->updated_state) {
    const auto forgets = [&key](const Parameter& run) -> std::optional<bool> {
      const auto after = run.updated_state.find(key);
      const Fingerprint* gradient = run.applied_gradient();
      if (!run.state.contains(key) || after == run.updated_state.end() || !after->second->tensor ||
          gradient == nullptr || after->second->tensor->shape != gradient->shape ||
          after->second->tensor->probes.size() != gradient->probes.size()) {
        return std::nullopt;
      }
      return is_memoryless(after->second->tensor->probes, gradient->probes);
    };
    const std::optional<bool> a = forgets(*pair.a);
    const std::optional<bool> b = forgets(*pair.b);
    if (a && b && a != b) return std::pair(*b, key);
  }
  return std::nullopt;
}

// For an optimizer with no known formula: with equal gradients and settings, only the formula or the state is left.
void explain_update(const ParameterPair& pair, const std::optional<Finding>& term, Finding& finding) {
  const auto class_name = [](const Parameter& run) {
    return run.group == nullptr ? "no optimizer" : text(run.group->attributes, "@class").value_or("");
  };
  if (const auto forgotten = forgotten_state(pair)) {
    finding.cause = Cause::optim_state;
    finding.run = side(forgotten->first);
    finding.summary +=
        fmt::format(" In {}, {} holds only this step's gradient.", letter(forgotten->first), forgotten->second);
    finding.fix = "create the optimizer's state once, at the first step.";
  } else if (term) {
    finding.cause = term->cause;
    finding.summary += " " + term->summary;
    finding.fix = term->fix;
  } else if (class_name(*pair.a) != class_name(*pair.b)) {
    finding.summary += fmt::format(" a uses {} and b uses {}.", class_name(*pair.a), class_name(*pair.b));
    finding.fix = "make b's update follow a's formula.";
  } else {
    finding.summary += " No setting that was recorded explains that, and no known formula fits.";
    finding.fix = "compare the code of the two updates, and anything that changes gradients or weights inside it.";
  }
}

// As PyTorch's Muon does. Its settings are then compared by name.
bool declares_iteration(const Parameter& run) {
  return run.group != nullptr && run.group->attributes.contains("ns_coefficients.0");
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  const std::optional<Finding> term = optimizer::differing_term(m);
  for (const auto& [pair, gap, gradient_error, gradients, allowed, is_rounding] : m.updates) {
    const TensorPair tensors{.a = {{pair->a->updated}}, .b = {{pair->b->updated}}, .gap = gap};
    const std::string differs = difference_text(tensors, gap.norm_a > 0 && gap.rest < gap.error / 10);
    Finding finding = m.finding(Cause::optim_rule, Phase::update, pair->a->name);
    finding.evidence = {{"error", gap.error}, {"incoming", gradient_error}, {"tolerance", allowed}};
    if (is_rounding && gap.error > kCoarsestMatch && !(declares_iteration(*pair->a) && declares_iteration(*pair->b))) {
      finding.summary = fmt::format(
          "The update {}. Both runs compute it in bfloat16. If it is orthogonalised, rounding does that to a gradient "
          "of low rank, and so does another iteration.",
          differs);
      finding.fix = "compute the update in float32 in both runs, and record them again.";
      out.doubt(finding, {.group = "far update", .only_without_fault = true});
      continue;
    }
    if (is_rounding) {
      finding.summary =
          fmt::format("The update {}. Both runs compute it in bfloat16, where rounding does that.", differs);
      out.note(finding, {.effect_of = EffectOf::this_step, .group = "update"});
      continue;
    }
    if (gradients.any_compared()) {
      finding.summary =
          fmt::format("The gradients {}, and the update {}.", gradients.plural_with(gradient_error), differs);
      explain_update(*pair, term, finding);
    } else {
      finding.cause = Cause::unexplained;
      finding.summary =
          fmt::format("The forward pass {}, and the update {}. The gradients are hidden in compiled code.",
                      m.forward_values.singular(), differs);
      finding.fix = "record both runs without compilation, to see whether the gradients or the optimizers differ.";
    }
    if (finding.cause == Cause::optim_state) {
      out.fault(finding, {.effect_of = m.effect_of(), .group = "optimizer", .explains = {Cause::optim_rule}});
    } else {
      out.fault(finding, {.effect_of = EffectOf::anything, .group = "update"});
    }
  }
}

}  // namespace

Rule rule() { return {Cause::optim_rule, kExplanation, diff_step}; }

}  // namespace traindiff::rules::optim_unknown_formula
