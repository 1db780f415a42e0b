#include "diagnose/measure/code.h"
#include "diagnose/measure/operators.h"
#include "diagnose/measure/settings.h"
#include "diagnose/measure/site.h"
#include "diagnose/rules/forward_finding.h"
#include "diagnose/rules/prelude.h"
#include "strings/shell_word.h"

namespace traindiff::rules::model_forward {
namespace {

constexpr std::string_view kExplanation = R"(
A module's own code maps equal inputs and weights to other outputs or running statistics.

Code between two children belongs to their parent. The finding names an attribute or an operator that differs, if there
is one. `record --level op --only MODULE` gives the operator and its line.
)";

std::string constant_text(const StepPair& step, const CallPair& call) {
  const std::string sentence = compare_code(step, &call).sentence("in a", "in b");
  return sentence.empty() ? "" : " " + sentence;
}

bool explains(const StepMeasurements& m, const ForwardDifference& difference, Finding& finding) {
  const CallPair* maker = difference.maker();
  if (const auto setting = first_other_setting(m, difference)) {
    blame_setting(*setting, maker->b->class_name(), finding);
    return true;
  }
  if (maker != nullptr) finding.summary += operators_text(*maker) + constant_text(m.step, *maker);
  if (difference.gap().measured()) finding.site = site_of(maker, *difference.place.tensors);
  if (maker != nullptr && maker->opaque()) {
    finding.fix = "record both runs at --level module and without compilation, to see which module inside it differs.";
    return true;
  }
  if (!difference.place.span.empty() || (maker != nullptr && maker->compiled())) {
    finding.fix = {
        "compare that code in the two runs. `traindiff investigate` reruns it without compilation, which tells the "
        "script's fault from the compiler's.",
        action::FindOperator{}};
    return true;
  }
  std::vector<std::string> command{"record", "--level", "op"};
  add_option(command, "--only", finding.where.value_or(""));
  finding.fix = {
      fmt::format("compare that code in the two runs; `{}` names the operator and its line.", shell_line(command)),
      action::FindOperator{}};
  return true;
}

}  // namespace

Rule rule() { return {Cause::model_forward, kExplanation, for_each_difference(explains)}; }

}  // namespace traindiff::rules::model_forward
