#include "diagnose/measure/code.h"
#include "diagnose/measure/operators.h"
#include "diagnose/rules/forward_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::model_other_arguments {
namespace {

constexpr std::string_view kExplanation = R"(
An argument that only one run passes to a module, such as a mask or a recurrent state, is put on the caller. So is a
number or a flag with another value.
)";

struct Argument {
  std::string name;
  std::array<std::optional<Value>, 2> values;  // true for a tensor
  bool is_tensor = false;

  bool only_in_b() const { return !values[0]; }
  bool is_in_both() const { return values[0] && values[1]; }
};

std::optional<Argument> extra_tensor(const CallPair& call) {
  const auto count = [](const Call* side) { return side->inputs.size() + side->fused_inputs(); };
  if (count(call.a) == count(call.b)) return std::nullopt;
  const bool in_b = count(call.b) > count(call.a);
  const Call& fewer = *(in_b ? call.a : call.b);
  const Call& more = *(in_b ? call.b : call.a);
  // Fused arguments have no names. Optional ones come last.
  size_t unnamed = fewer.fused_inputs() - std::min(fewer.fused_inputs(), more.fused_inputs());
  for (const Slot& slot : more.inputs) {
    if (std::ranges::count(fewer.inputs, slot.name, &Slot::name) > 0) continue;
    if (unnamed > 0) {
      --unnamed;
      continue;
    }
    Argument found{.name = std::string(slot.name), .is_tensor = true};
    found.values.at(in_b ? 1 : 0) = true;
    return found;
  }
  return std::nullopt;
}

std::optional<Value> argument_of(const Call& call, const std::string& key) {
  const auto found = call.attributes->find(key);
  return found == call.attributes->end() ? std::nullopt : std::optional(found->second);
}

// These choose what is returned or kept, and not what is computed.
bool only_selects_results(std::string_view name) {
  return name.starts_with("output_") || name.starts_with("return_") || name.starts_with("need_") ||
         name.ends_with("cache") || name.ends_with("_to_keep");
}

std::optional<Argument> other_scalar(const CallPair& call) {
  for (const Call* side : {call.a, call.b}) {
    for (const auto& [key, value] : *side->attributes) {
      if (!key.starts_with(kArgumentPrefix)) continue;
      Argument found{key.substr(kArgumentPrefix.size()), {argument_of(*call.a, key), argument_of(*call.b, key)}};
      if (only_selects_results(found.name) || number(*call.a->attributes, key) == number(*call.b->attributes, key))
        continue;
      // The run that leaves it out gets a default, which is most often off or zero.
      const bool is_set = number(*side->attributes, key).value_or(0) != 0;
      if (found.is_in_both() || (is_set && (enters_arithmetic(found.name, value) || found.name.ends_with("causal"))))
        return found;
    }
  }
  return std::nullopt;
}

// Two kernels may want a mask in other forms, and then neither's code only adds to the other's.
bool has_other_code(const StepMeasurements& m, const CallPair& call, const Argument& argument) {
  if (call.a->common_class() != call.b->common_class() || call.opaque()) return true;
  if (!argument.is_tensor) return false;
  const bool in_b = argument.only_in_b();
  return !operators_only_in(in_b ? *call.a : *call.b, in_b ? *call.b : *call.a).empty() ||
         compare_code(m.step, &call).kind == CodeDifference::Kind::constant;
}

std::optional<Argument> other_argument(const CallPair& call, bool wants_tensor) {
  return wants_tensor ? extra_tensor(call) : other_scalar(call);
}

// The outermost call that has the same difference, and hands the argument on.
const CallPair& first_to_get(const PassPair& pass, const CallPair& call, const Argument& argument) {
  const CallPair* found = &call;
  while (true) {
    const auto caller = std::ranges::find(pass.calls, found->a->parent, &CallPair::a);
    const auto own = caller == pass.calls.end() ? std::nullopt : other_argument(*caller, argument.is_tensor);
    if (!own || own->name != argument.name || own->values != argument.values) return *found;
    found = &*caller;
  }
}

bool explains(const StepMeasurements& m, const ForwardDifference& difference, Finding& finding) {
  const CallPair* maker = difference.maker();
  if (maker == nullptr) return false;
  const bool is_leaf = difference.place.is_leaf_output();
  std::optional<Argument> argument = other_scalar(*maker);
  if (!argument) argument = extra_tensor(*maker);
  if (!argument) return false;
  if ((!is_leaf || !argument->is_tensor) &&
      (first_other_setting(m, difference) || has_other_code(m, *maker, *argument)))
    return false;

  const CallPair& first = first_to_get(*difference.pass, *maker, *argument);
  const auto& [name, values, is_tensor] = *argument;
  const bool in_b = argument->only_in_b();
  const std::string callee =
      module_text(*first.a) + (&first == maker ? "" : ", which hands it on to " + module_text(*maker->a));
  const std::string differs = difference_text(*difference.place.tensors, false);
  finding.where = (maker->a->parent != nullptr ? maker->a->parent : maker->a)->name;
  finding.evidence.emplace("argument", name);
  if (argument->is_in_both()) {
    finding.summary = fmt::format("a passes `{0}={1}` and b `{0}={2}` to {3}", name, literal_text(*values[0]),
                                  literal_text(*values[1]), callee);
  } else {
    finding.run = side(in_b);
    finding.summary = fmt::format("Only {} passes the argument `{}{}` to {}", letter(in_b), name,
                                  is_tensor ? "" : "=" + literal_text(*values.at(in_b ? 1 : 0)), callee);
  }
  finding.summary += is_leaf
                         ? fmt::format(", whose output {}.", differs)
                         : fmt::format(". After that module's code, {} {}.", tensor_text(difference.place), differs);
  finding.fix = fmt::format("{} `{}{}` in b's call{}.",
                            !in_b       ? "pass"
                            : is_tensor ? "leave out or reset"
                                        : "leave out",
                            name, is_tensor || in_b ? "" : "=" + literal_text(*values[0]),
                            &first == maker ? "" : " of " + module_text(*first.b));
  return true;
}

}  // namespace

Rule rule() { return {Cause::model_forward, kExplanation, for_each_difference(explains)}; }

}  // namespace traindiff::rules::model_other_arguments
