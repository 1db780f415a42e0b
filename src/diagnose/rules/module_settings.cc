#include <fmt/format.h>

#include <algorithm>

#include "diagnose/generators.h"
#include "diagnose/rules/rules.h"
#include "diagnose/settings.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

// Values held to a tolerance below this would have shown any setting that matters.
constexpr double kSharp = 1e-3;

bool outputs_differ(const CallPair& call) {
  return std::ranges::any_of(call.outputs, [](const TensorPair& output) {
    return output.gap.fit != Gap::Fit::unrelated && !output.gap.same_bits;
  });
}

bool mode_matters(const Inquiry& inquiry, const CallPair& call) {
  const bool draws_a = draw_between(inquiry.step.a, call.a->begin, call.a->end) != nullptr;
  const bool draws_b = draw_between(inquiry.step.b, call.b->begin, call.b->end) != nullptr;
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

}  // namespace

void SettingsRule::judge(Inquiry& inquiry) {
  const bool sharp = !inquiry.faulted && inquiry.resolution.value_or(1) < kSharp;
  for (const PassPair& pass : inquiry.step.passes) {
    for (const CallPair& call : pass.calls) {
      if (call.a->training() != call.b->training()) {
        Finding finding = inquiry.finding("model.mode", Phase::forward, call.a->name);
        blame_mode(call, finding);
        if (mode_matters(inquiry, call) && outputs_differ(call)) {
          inquiry.ledger.add(finding);
          inquiry.faulted = true;
        }
      }
      if (!inquiry.options.compare_attributes) continue;
      const std::string class_name = call.a->class_name();
      Finding finding = inquiry.finding("model.forward", Phase::forward, call.a->name);
      for (const SettingDifference& difference : differing_settings(*call.a->attributes, *call.b->attributes)) {
        const bool shapes = call.is_leaf() && inquiry.faulted && moves_window(difference.key_a) &&
                            !inquiry.ledger.has("model.structure", class_name);
        if (!(difference.numeric || shapes) || (only_trains(difference.key_a) && !call.a->training())) continue;
        const std::string key = fmt::format("{} {} {} {}", call.a->name, difference.key_a, to_string(difference.a),
                                            to_string(difference.b));
        finding.summary = fmt::format("{} has another setting:", module_text(*call.a));
        finding.evidence.clear();
        blame_setting(difference, call.b->class_name(), finding);
        if (sharp && cleared_.size() < 100'000) cleared_.insert(key);
        if (cleared_.contains(key) || !outputs_differ(call)) {
          finding.summary += " It changes no value by more than rounding.";
          if (!inquiry.faulted) inquiry.ledger.note(finding, class_name);
        } else {
          inquiry.ledger.add(finding, class_name);
          inquiry.faulted = true;
        }
      }
      if (call.is_leaf() && call.a->common_class() != call.b->common_class() && inquiry.forward.low_precision() &&
          outputs_differ(call) && !inquiry.faulted) {
        finding.summary =
            fmt::format("{} is a {} in b. In 16 bits a small difference between the two can't be told from rounding.",
                        module_text(*call.a), call.b->class_name());
        finding.evidence = {{"a", class_name}, {"b", call.b->class_name()}};
        finding.fix = "compare the runs in float32 to be sure.";
        inquiry.ledger.note(finding, class_name);
      }
    }
  }
}

}  // namespace traindiff
