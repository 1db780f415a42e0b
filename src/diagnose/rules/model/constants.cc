#include "diagnose/measure/code.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::model_constants {
namespace {

constexpr std::string_view kExplanation = R"(
Constants that a module's code gives to its operators, such as a factor or GELU's `approximate`, are compared too. In 16
bits, one that differs is a finding even if the values can't show it.
)";

class Constants {
 public:
  void diff_step(const StepMeasurements& m, Candidates& out) {
    if (!m.step.detailed() || !m.forward.low_precision() || m.parted_before(Stage::settings) || m.step.parallel() ||
        !m.options.compare_attributes)
      return;
    const auto pass = std::ranges::find_if(m.step.passes, &PassPair::trains);
    // A factor may be one over the number of samples.
    if (pass == m.step.passes.end() || pass->joined() || std::exchange(has_compared_, true)) return;
    for (const CallPair& call : pass->calls) compare(m, call, out);
  }

 private:
  static void compare(const StepMeasurements& m, const CallPair& call, Candidates& out) {
    const Attributes* a = code_of(m.step.a, call.a->name);
    const Attributes* b = code_of(m.step.b, call.b->name);
    const auto differs = [](const TensorPair& output) { return !output.gap.same_bits; };
    // A factor that one run applies in another module shows in the values between the two, and is gone after them.
    if (a == nullptr || b == nullptr || call.a->is_leaf() != call.b->is_leaf() ||
        !(call.has_fused_outputs() ? m.forward.error > 0 : std::ranges::any_of(call.outputs, differs)) ||
        !m.activations.empty())
      return;
    const CodeDifference difference = compare_code(*a, *b);
    if (difference.kind != CodeDifference::Kind::constant) return;
    Finding finding = m.finding(Cause::model_forward, Phase::forward, call.a->name);
    finding.summary =
        fmt::format("{} computes with another constant. {}", module_text(*call.a), difference.sentence("in a", "in b"));
    finding.evidence = {{"a", difference.first}, {"b", difference.second}};
    finding.fix = "give b's code a's constant.";
    out.fault(finding, {.group = call.a->class_name()});
  }

  bool has_compared_ = false;
};

}  // namespace

Rule rule() { return with_state<Constants>({Cause::model_forward, kExplanation}); }

}  // namespace traindiff::rules::model_constants
