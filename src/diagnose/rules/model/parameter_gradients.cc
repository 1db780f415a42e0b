#include "diagnose/measure/operators.h"
#include "diagnose/measure/site.h"
#include "diagnose/rules/model/backward_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::model_parameter_gradients {
namespace {

constexpr std::string_view kExplanation = R"(
A parameter's own gradient can differ though that of its module's output does not. If it differs by a constant factor
and the module has no other backward function, the cause is `grad.scale`.
)";

std::string what_came_before(const StepMeasurements& m, const GradientDifference& difference, const CallPair* host) {
  Agreement before;
  if (!difference.is_located) {
    before = m.forward_values;
    before.add(m.activation_gradients);
    return "all that was recorded before it " + before.singular();
  }
  before.add(host->inputs);
  before.add(host->output_gradients);
  return "its module's inputs and the gradient of its output " + before.plural();
}

bool is_recomputed(const IndexedStep& step, const Call& call) {
  const auto in_process = [&](const IndexedStep& own) {
    return std::ranges::any_of(own.all(Kind::recomputed_output),
                               [&](const Event* repeat) { return is_below(call.name, repeat->name); });
  };
  return step.ranks == nullptr ? in_process(step)
                               : std::ranges::any_of(step.ranks->all, in_process, &ranks::Rank::step);
}

void diff_step(const StepMeasurements& m, Candidates& out) {
  // Backward meets the last parameters first.
  for (const GradientDifference& difference : std::views::reverse(m.parameter_gradients)) {
    const auto& [pair, gap, incoming, is_located] = difference;
    const std::string_view name = pair->a->name;
    const CallPair* host = m.gradients.host(name);
    const auto is_in_host = [&](const ForwardDifference& each) { return !each.heals && each.maker() == host; };
    if (m.has_same_inputs && std::ranges::any_of(m.activations, is_in_host)) continue;
    // A hand-written backward that is off by a factor is the module's fault, and not a scaling of the gradient.
    const bool hand_written = is_located && shows_inputs_gradients(*host) && host->a->operators != host->b->operators;
    const bool is_factor = is_pure_factor(*pair->gradient, incoming) && m.loss_factor == 1;
    const TensorPair tensors{
        .a = {{pair->a->gradient()}}, .b = {{pair->b->gradient()}}, .gap = is_factor ? *pair->gradient : gap};

    Finding finding = m.finding(Cause::model_backward, Phase::backward, owner_of(name));
    finding.summary = fmt::format("The gradient of {} {}, while {}.", name, difference_text(tensors, is_factor),
                                  what_came_before(m, difference, host));
    finding.evidence = {{"error", gap.error}, {"incoming", incoming.error}, {"tolerance", tolerance(incoming, gap)}};
    Relations relations{.effect_of = m.effect_of(), .symptom = &m.parameter_gradients};
    if (is_factor && !hand_written) {
      finding.cause = Cause::grad_scale;
      finding.where = name;
      finding.evidence.emplace("factor", 1 + pair->gradient->scale);
      finding.fix =
          "look for a hook on the parameter that scales its gradient, or for a second backward pass over the same "
          "loss.";
    } else if (is_located) {
      finding.site = site_of(host, tensors);
      finding.summary += operators_text(*host);
      advise_on_backward(m, host, "a hook on the parameter, or another use of it,", finding);
      // The second pass stops at its last saved tensor, so a last layer has no second result to be held against.
      if (is_recomputed(m.step.a, *host->a) || is_recomputed(m.step.b, *host->b)) {
        finding.fix +=
            " Checkpointing runs it again for backward, so look also for state, such as a scale or a cache, that makes "
            "it save another tensor then.";
      }
      relations.group = host->a->class_name();
    } else {
      finding.fix = "record both runs at --level module and without compilation, to see where in backward they part.";
    }
    out.fault(finding, relations);
  }
}

}  // namespace

Rule rule() { return {Cause::model_backward, kExplanation, diff_step}; }

}  // namespace traindiff::rules::model_parameter_gradients
