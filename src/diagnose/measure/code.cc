#include "diagnose/measure/code.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <vector>

#include "finding/words.h"
#include "strings/split.h"

namespace traindiff {
namespace {

// Each constant is recorded to 4 digits, and a product has several.
constexpr double kSameConstant = 2e-3;
// Fused attention's scale is held against the factors of code with a softmax if they are no more than these: one for
// the queries and one for the keys. A product that is further off than kFarthestScale has another factor in it.
constexpr size_t kMostScaleFactors = 2;
constexpr double kFarthestScale = 1.5;

bool is_varying(const Value& value) { return value == Value("varies"); }

bool is_same_constant(const Value& first, const Value& second) {
  const auto* x = std::get_if<double>(&first);
  const auto* y = std::get_if<double>(&second);
  if (x == nullptr || y == nullptr) return first == second || is_varying(first) || is_varying(second);
  return !(std::abs(*x - *y) > kSameConstant * std::abs(*x));
}

// Which kind of view a reshape becomes depends on strides, and on whether it is traced.
std::string operators_of(const Attributes& code) {
  std::string operators;
  for (const std::string& name : split(text(code, "@operators").value_or(""), " "))
    operators += (operators.empty() ? "" : " ") + (name == "UnsafeView" || name == "ReshapeAlias" ? "View" : name);
  return operators;
}

// A constant's key is "Operator.argument.place". Any other key is a setting's, a table's or the recorder's own.
struct ConstantKey {
  explicit ConstantKey(std::string_view key) {
    const std::vector<std::string> parts = split(key, ".", /*keep_empty=*/true);
    if (parts.size() != 3 || key.starts_with('@')) return;
    operation = parts[0];
    argument = parts[1];
  }
  bool is_operand() const {
    return (operation == "Mul" || operation == "Div") && (argument == "other" || argument == "self");
  }
  bool is_factor() const {
    return is_operand() || argument == "scale" || (argument == "alpha" && operation.find("lu") == std::string::npos);
  }
  // Others are limits, which may never be reached, and flags, which a mask can stand for.
  bool always_matters() const { return argument == "approximate" || argument == "negative_slope"; }

  std::string operation;
  std::string argument;
};

// What the code multiplies by, and its operators without those that only do that.
struct Factors {
  explicit Factors(const Attributes& code) {
    for (const std::string& operation : split(operators_of(code), " ")) ++others[operation];
    for (const auto& [name, value] : code) {
      const ConstantKey key(name);
      if (!key.is_factor()) continue;
      const auto* factor = std::get_if<double>(&value);
      is_known &= factor != nullptr;
      if (factor == nullptr) continue;
      if (key.is_operand()) --others[key.operation];
      product *= key.operation == "Div" && key.argument == "other" ? 1 / *factor : *factor;
      count += *factor != 1 ? 1 : 0;
      has_fused_scale |= key.argument == "scale";
    }
    std::erase_if(others, [](const auto& each) { return each.second <= 0; });
  }
  bool may_be_scale() const {
    return count > 0 && count <= kMostScaleFactors &&
           (has_fused_scale || others.contains("Softmax") || others.contains("SafeSoftmax"));
  }

  double product = 1;
  size_t count = 0;
  bool is_known = true;
  bool has_fused_scale = false;
  std::map<std::string, int> others;
};

std::optional<CodeDifference> compare_factors(const Attributes& first, const Attributes& second) {
  const Factors x(first);
  const Factors y(second);
  if (!x.is_known || !y.is_known || is_same_constant(x.product, y.product)) return std::nullopt;
  const double ratio = std::max(x.product / y.product, y.product / x.product);
  const bool are_scales = x.may_be_scale() && y.may_be_scale();
  const bool has_moved_scale = are_scales && x.has_fused_scale != y.has_fused_scale && ratio < kFarthestScale;
  if (x.others != y.others && !has_moved_scale) return std::nullopt;
  const char* what = are_scales                        ? "the factor on its attention scores"
                     : std::max(x.count, y.count) == 1 ? "the constant factor in its code"
                                                       : "the product of the constant factors in its code";
  return CodeDifference{CodeDifference::Kind::constant, what, x.product, y.product};
}

// By operator and argument, if all of that operator's have one value.
std::map<std::pair<std::string, std::string>, Value> arguments_of(const Attributes& code) {
  std::map<std::pair<std::string, std::string>, Value> arguments;
  for (const auto& [name, value] : code) {
    const ConstantKey key(name);
    if (key.operation.empty() || key.is_factor()) continue;
    const auto [known, is_new] = arguments.try_emplace({key.operation, key.argument}, value);
    if (known->second != value) known->second = "varies";
  }
  return arguments;
}

std::optional<CodeDifference> compare_arguments(const Attributes& first, const Attributes& second) {
  std::optional<CodeDifference> found;
  const auto others = arguments_of(second);
  for (const auto& [key, value] : arguments_of(first)) {
    const auto other = others.find(key);
    if (other == others.end() || is_same_constant(value, other->second)) continue;
    const bool matters = ConstantKey(key.first + "." + key.second + ".").always_matters();
    found = {matters ? CodeDifference::Kind::constant : CodeDifference::Kind::rewritten,
             fmt::format("the `{}` that it gives to {}", key.second, key.first), value, other->second};
    if (matters) break;
  }
  return found;
}

}  // namespace

std::string CodeDifference::sentence(std::string_view in_first, std::string_view in_second) const {
  if (what.empty()) return "";
  const auto shown = [](const Value& value) {
    const auto* real = std::get_if<double>(&value);
    return real != nullptr ? fmt::format("{:.4g}", *real) : literal_text(value);
  };
  return fmt::format("T{} is {} {} and {} {}.", what.substr(1), shown(first), in_first, shown(second), in_second);
}

bool has_own_backward(const IndexedStep& step, std::optional<std::string_view> module) {
  const Attributes* code = code_of(step, module);
  return code != nullptr && code->contains("@custom");
}

CodeDifference compare_code(const StepPair& step, const CallPair* call) {
  const Attributes* a = code_of(step.a, call != nullptr ? std::optional(call->a->name) : std::nullopt);
  const Attributes* b = code_of(step.b, call != nullptr ? std::optional(call->b->name) : std::nullopt);
  return a != nullptr && b != nullptr ? compare_code(*a, *b) : CodeDifference();
}

CodeDifference compare_code(const Attributes& first, const Attributes& second) {
  using enum CodeDifference::Kind;
  if (number(first, "@training") != number(second, "@training")) return {mode};
  if (operators_of(first) == "varies" || operators_of(second) == "varies") return {};
  if (auto factors = compare_factors(first, second)) return *factors;
  if (auto arguments = compare_arguments(first, second)) return *arguments;
  for (const auto& [key, value] : first) {
    const auto other = second.find(key);
    if (key == "@module" || key == "@same" || key == "@operators" || other == second.end() ||
        is_same_constant(value, other->second))
      continue;
    const bool is_setting = key.find_first_of("@.") == std::string::npos;
    if (is_setting) return {rewritten, fmt::format("the attribute `{}`", key), value, other->second};
    return {rewritten};
  }
  return {operators_of(first) == operators_of(second) ? none : rewritten};
}

const Attributes* code_of(const IndexedStep& step, std::optional<std::string_view> module) {
  for (const Event* total : step.all(Kind::total)) {
    if (total->name != "code" || (total->slot == "loss") == module.has_value()) continue;
    const auto name = total->attributes.find("@module");
    const auto* own = name == total->attributes.end() ? nullptr : std::get_if<std::string>(&name->second);
    if (!module || (own != nullptr && *own == *module)) return &total->attributes;
  }
  return nullptr;
}

std::string operators_only_in(const Attributes& code, const Attributes& other) {
  const std::vector<std::string> own = split(operators_of(code), " ");
  std::set<std::string> only(own.begin(), own.end());
  for (const std::string& name : split(operators_of(other), " ")) only.erase(name);
  return fmt::format("{}", fmt::join(only, ", "));
}

}  // namespace traindiff
