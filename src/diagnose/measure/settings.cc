#include "diagnose/measure/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>

#include "diagnose/wording.h"
#include "finding/words.h"

namespace traindiff {
namespace {

bool is_epsilon(std::string_view key) { return key == "eps" || key.ends_with("_eps") || key.ends_with("epsilon"); }

bool same_setting(const Attributes& a, const std::string& key_a, const Attributes& b, const std::string& key_b) {
  const auto x = number(a, key_a);
  const auto y = number(b, key_b);
  if (!x || !y) return a.at(key_a) == b.at(key_b);
  // A setting that is computed, such as 1/sqrt(d), can be rounded in two ways.
  return *x == *y || std::abs(*x - *y) <= 1e-6 * std::abs(*x) || (std::isnan(*x) && std::isnan(*y));
}

// A size may be one number or a tuple, which is recorded as `stride.0` and `stride.1`.
Attributes::const_iterator find_other_form(const Attributes& attributes, const std::string& key) {
  const size_t dot = key.find('.');
  return attributes.find(dot == std::string::npos ? key + ".0" : key.substr(0, dot));
}

double size_along(const Attributes& layer, std::string_view key, std::string_view axis, double usual) {
  return number(layer, fmt::format("{}.{}", key, axis)).value_or(number(layer, key).value_or(usual));
}

// Whether "same" or "valid" pads as these numbers do.
bool pads_alike(const Attributes& named, const Attributes& counted) {
  const std::optional<std::string> mode = text(named, "padding");
  if (!mode || text(counted, "padding")) return false;
  return std::ranges::all_of(std::array{"0", "1"}, [&](std::string_view axis) {
    const double padding = size_along(counted, "padding", axis, size_along(counted, "padding", "0", 0));
    const auto size = [&](std::string_view key) {
      return size_along(counted, key, axis, size_along(counted, key, "0", 1));
    };
    if (*mode == "valid") return padding == 0;
    return (size("stride") == 1 || size("kernel_size") == 1) &&
           2 * padding == size("dilation") * (size("kernel_size") - 1);
  });
}

// Padding that is only spelt otherwise, or a choice of whether to count it where there is none.
bool is_idle(const std::string& key, const Attributes& a, const Attributes& b) {
  if (key.starts_with("padding") && !key.starts_with("padding_")) return pads_alike(a, b) || pads_alike(b, a);
  return key == "count_include_pad" && size_along(a, "padding", "0", 0) == 0 && size_along(a, "padding", "1", 0) == 0;
}

// A module keeps these of its constructor's arguments, and its forward does not read them.
constexpr std::string_view kInitPrefix = "init.";

std::vector<SettingDifference> sources_of(const std::string& key, const Attributes& a, const Attributes& b) {
  std::vector<SettingDifference> sources;
  const size_t open = key.find('[');
  if (open == std::string::npos) return sources;
  const auto ratio = [&](const std::string& of) { return number(b, of).value_or(NAN) / number(a, of).value_or(NAN); };
  for (const auto& [other, value] : a) {
    if (!other.starts_with(kInitPrefix) || !other.ends_with(key.substr(open)) ||
        !(std::abs((ratio(other) / ratio(key)) - 1) < 1e-6))
      continue;
    const std::string name = other.substr(kInitPrefix.size(), other.find('[') - kInitPrefix.size());
    sources.push_back({name, name, value, b.at(other)});
  }
  return sources;
}

}  // namespace

bool enters_arithmetic(std::string_view key, const Value& value) {
  static constexpr auto kParts =
      std::to_array<std::string_view>({"scal", "momentum", "slope", "temperature", "alpha", "beta", "theta", "dropout",
                                       "softcap", "threshold", "smoothing"});
  if (key == "approximate" || key == "reduction" || key == "align_corners") return true;
  if (std::holds_alternative<bool>(value) || std::holds_alternative<std::string>(value)) return false;
  return key == "p" || key == "base" || is_epsilon(key) ||
         std::ranges::any_of(kParts, [&](std::string_view part) { return key.find(part) != std::string_view::npos; });
}

bool SettingDifference::is_withheld() const { return is_withheld_value(a) || is_withheld_value(b); }

std::vector<SettingDifference> differing_settings(const Attributes& a, const Attributes& b) {
  std::vector<SettingDifference> differences;
  for (const auto& [key, value] : a) {
    if (key.starts_with('@') || key.starts_with(kArgumentPrefix) || key.starts_with(kInitPrefix)) continue;
    auto other = b.find(key);
    if (other == b.end() && is_epsilon(key)) {
      other = std::ranges::find_if(
          b, [&](const auto& entry) { return is_epsilon(entry.first) && !a.contains(entry.first); });
    }
    if (other == b.end()) other = find_other_form(b, key);
    if (other == b.end() || same_setting(a, key, b, other->first) || is_idle(key, a, b)) continue;
    differences.push_back({key, other->first, value, other->second,
                           enters_arithmetic(key, value) && enters_arithmetic(key, other->second),
                           sources_of(key, a, b)});
  }
  std::ranges::stable_sort(differences, {},
                           [](const SettingDifference& each) { return std::pair(!each.numeric, each.is_withheld()); });
  return differences;
}

void blame_setting(const SettingDifference& difference, const std::string& subject, Finding& finding) {
  if (!finding.summary.empty()) finding.summary += ' ';
  finding.evidence.insert({{"attribute", difference.key_a}, {"a", difference.a}, {"b", difference.b}});
  finding.summary +=
      is_withheld_value(difference.a) && is_withheld_value(difference.b)
          ? fmt::format("{} has another value in b; of both, only a digest was recorded.", difference.key_a)
          : fmt::format("{} is {} in a and {} in b.", difference.key_a, literal_text(difference.a),
                        literal_text(difference.b));
  // What is no known word may as well be a label, so it is less sure to be the cause.
  finding.fix =
      is_withheld_value(difference.a)
          ? Fix(fmt::format("give {} in b the same {} as in a. If that has no part in its result, compare its code.",
                            subject, difference.key_b))
          : Fix(fmt::format("set {}={} on {} in b.", difference.key_b, literal_text(difference.a), subject),
                action::SetAttribute{difference.key_b, difference.a});
  if (difference.sources.size() != 1) return;
  const SettingDifference& source = difference.sources.front();
  finding.summary += fmt::format(" That is the ratio of its constructor's {}, which is {} in a and {} in b.",
                                 source.key_a, literal_text(source.a), literal_text(source.b));
  finding.fix = fmt::format("set {}={} where b's model is built.", source.key_a, literal_text(source.a));
}

void blame_mode(const CallPair& call, Finding& finding) {
  const auto mode = [](const Call& side) { return std::string(side.training() ? "train" : "eval"); };
  finding.cause = Cause::model_mode;
  finding.summary =
      fmt::format("{} is in {} mode in a and in {} mode in b.", module_text(*call.a), mode(*call.a), mode(*call.b));
  finding.evidence = {{"a", mode(*call.a)}, {"b", mode(*call.b)}};
  finding.fix = call.a->training() ? Fix(Term::leave_eval_mode)
                                   : Fix("call ") + Term::eval_mode + " on it in b before this forward pass; " +
                                         Term::train_mode + " sets every module back.";
}

}  // namespace traindiff
