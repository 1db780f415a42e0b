#include "diagnose/measure/settings.h"
#include "diagnose/investigate_fix.h"
#include "diagnose/measure/generators.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::model_settings {
namespace {

constexpr std::string_view kExplanation = R"(
Where values can't show it, as in 16 bits or after another fault, an attribute that enters the arithmetic is a finding
by itself, and so is another mode. One that sharp values showed to change nothing is a note.
)";

// Keeps memory flat where an attribute changes at every step.
constexpr size_t kMostCleared = 100'000;

// What is fused away may differ as soon as anything does.
bool outputs_differ(const StepMeasurements& m, const CallPair& call) {
  if (call.has_fused_outputs() && (m.forward.error > 0 || !m.activations.empty())) return true;
  return std::ranges::any_of(call.outputs, [](const TensorPair& output) {
    return output.gap.fit != Gap::Fit::unrelated && !output.gap.same_bits;
  });
}

bool mode_matters(const StepMeasurements& m, const CallPair& call) {
  const bool draws_a = draw_between(m.step.a, call.a->begin, call.a->end) != nullptr;
  const bool draws_b = draw_between(m.step.b, call.b->begin, call.b->end) != nullptr;
  return call.is_leaf() && (draws_a != draws_b || number(*call.a->attributes, "track_running_stats").value_or(0) != 0);
}

// Of a convolution or a pooling.
bool moves_window(std::string_view key) {
  key = key.substr(0, key.find('.'));
  return key == "padding" || key == "stride" || key == "dilation" || key == "count_include_pad";
}

bool only_trains(std::string_view key) {
  return key == "p" || key == "momentum" || key.find("dropout") != std::string_view::npos;
}

class Settings {
 public:
  void diff_step(const StepMeasurements& m, Candidates& out) {
    for (const ForwardDifference& difference : m.activations) {
      if (difference.gap().fit == Gap::Fit::shape && difference.maker() != nullptr)
        with_other_shapes_.insert(difference.maker()->a->class_name());
    }
    for (const PassPair& pass : m.step.passes) {
      for (const CallPair& call : pass.calls) {
        compare_modes(m, call, out);
        if (!m.options.compare_attributes) continue;
        compare_attributes(m, call, out);
        compare_classes(m, call, out);
      }
    }
  }

 private:
  static void compare_modes(const StepMeasurements& m, const CallPair& call, Candidates& out) {
    if (call.a->training() == call.b->training() || !mode_matters(m, call) || !outputs_differ(m, call)) return;
    Finding finding = m.finding(Cause::model_mode, Phase::forward, call.a->name);
    blame_mode(call, finding);
    out.fault(finding);
  }

  void compare_attributes(const StepMeasurements& m, const CallPair& call, Candidates& out) {
    const bool has_parted = m.parted_before(Stage::settings);
    // A factor on zeros, such as a new adapter's, shows only in the gradients.
    if (!has_parted && !outputs_differ(m, call) && m.parted_before(Stage::update)) return;
    const bool is_sharp = !has_parted && m.forward_resolution.value_or(1) < kSharpResolution;
    for (const SettingDifference& difference : differing_settings(*call.a->attributes, *call.b->attributes)) {
      const std::string class_name = call.a->class_name();
      const bool moves =
          call.is_leaf() && has_parted && moves_window(difference.key_a) && !with_other_shapes_.contains(class_name);
      if (!(difference.numeric || moves) || (only_trains(difference.key_a) && !call.a->training())) continue;
      Finding finding = m.finding(Cause::model_forward, Phase::forward, call.a->name);
      finding.summary = fmt::format("{} has another setting:", module_text(*call.a));
      blame_setting(difference, call.b->class_name(), finding);

      const std::string key =
          fmt::format("{} {} {} {}", call.a->name, difference.key_a, to_string(difference.a), to_string(difference.b));
      if (is_sharp && cleared_.size() < kMostCleared) cleared_.insert(key);
      if (!cleared_.contains(key) && outputs_differ(m, call)) {
        out.fault(finding, {.group = class_name});
      } else if (!has_parted) {
        finding.summary += " It changes no value by more than rounding.";
        out.note(finding, {.effect_of = EffectOf::this_step, .group = class_name});
      }
    }
  }

  static void compare_classes(const StepMeasurements& m, const CallPair& call, Candidates& out) {
    if (!m.forward.low_precision() || m.parted_before(Stage::settings) || !call.is_leaf() ||
        call.a->common_class() == call.b->common_class() || !outputs_differ(m, call))
      return;
    Finding note = m.finding(Cause::model_forward, Phase::forward, call.a->name);
    note.summary =
        fmt::format("{} is a {} in b. In 16 bits a small difference between the two can't be told from rounding.",
                    module_text(*call.a), call.b->class_name());
    note.evidence = {{"a", call.a->class_name()}, {"b", call.b->class_name()}};
    note.fix = investigate_fix(m.options, m.step.index);
    out.note(note, {.effect_of = EffectOf::this_step, .group = call.a->class_name()});
  }

  std::set<std::string> cleared_;            // differences that sharp values showed to be harmless
  std::set<std::string> with_other_shapes_;  // classes whose outputs have shown their settings already
};

}  // namespace

Rule rule() { return with_state<Settings>({Cause::model_forward, kExplanation}); }

}  // namespace traindiff::rules::model_settings
