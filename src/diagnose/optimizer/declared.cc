#include "diagnose/optimizer/declared.h"

#include <algorithm>
#include <array>
#include <utility>

#include "frameworks/framework.h"

namespace traindiff::optimizer {
namespace {

struct Key {
  std::string_view name;
  double Formula::* number;  // null if no formula here has it
  Cause cause;
};
constexpr std::array kKeys{
    Key{"lr", &Formula::lr, Cause::optim_lr},
    Key{"lr_decay", &Formula::lr_decay, Cause::optim_lr},
    Key{"eps", &Formula::eps, Cause::optim_eps},
    Key{"eps.0", &Formula::eps, Cause::optim_eps},
    Key{"eps.1", nullptr, Cause::optim_eps},
    Key{"epsilon", &Formula::eps, Cause::optim_eps},
    Key{"betas.0", &Formula::beta1, Cause::optim_betas},
    Key{"beta1", &Formula::beta1, Cause::optim_betas},
    Key{"momentum", &Formula::beta1, Cause::optim_betas},
    Key{"betas.1", &Formula::beta2, Cause::optim_betas},
    Key{"beta2", &Formula::beta2, Cause::optim_betas},
    Key{"alpha", &Formula::beta2, Cause::optim_betas},
    Key{"rho", &Formula::beta2, Cause::optim_betas},
    Key{"beta2_decay", nullptr, Cause::optim_betas},
    Key{"decay_rate", nullptr, Cause::optim_betas},
    Key{"dampening", &Formula::dampening, Cause::optim_betas},
    Key{"weight_decay", &Formula::weight_decay, Cause::optim_weight_decay},
    Key{"initial_accumulator_value", &Formula::initial_squares, Cause::optim_rule},
    Key{"ns_steps", nullptr, Cause::optim_rule},
    Key{"ns_coefficients.0", nullptr, Cause::optim_rule},
    Key{"ns_coefficients.1", nullptr, Cause::optim_rule},
    Key{"ns_coefficients.2", nullptr, Cause::optim_rule},
};

// Adafactor's settings, in PyTorch and in transformers.
constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kSynonyms{
    {{"beta2_decay", "decay_rate"}, {"d", "clip_threshold"}}};

constexpr std::array<std::pair<std::string_view, bool Formula::*>, 6> kFlags{{
    {"maximize", &Formula::maximize},
    {"nesterov", &Formula::nesterov},
    {"amsgrad", &Formula::amsgrad},
    {"centered", &Formula::centered},
    {"correct_bias", &Formula::bias_correction},
    {"decoupled_weight_decay", &Formula::decoupled},
}};

constexpr std::array<std::pair<std::string_view, double Moments::*>, 9> kStates{{
    {"step", &Moments::count},
    {"exp_avg", &Moments::first},
    {"momentum_buffer", &Moments::first},
    {"exp_avg_sq", &Moments::second},
    {"exp_inf", &Moments::second},
    {"square_avg", &Moments::second},
    {"sum", &Moments::second},
    {"max_exp_avg_sq", &Moments::extra},
    {"grad_avg", &Moments::extra},
}};

constexpr std::array<std::string_view, 10> kBookkeeping{"foreach",      "fused",        "capturable", "differentiable",
                                                        "initial_lr",   "max_lr",       "min_lr",     "swa_lr",
                                                        "max_momentum", "base_momentum"};

Formula usual(Family family) {
  if (family == Family::descent) return {};
  if (family == Family::adagrad) return {.family = family, .eps = 1e-10};
  if (family == Family::lion) return {.family = family, .beta1 = 0.9, .beta2 = 0.99};
  if (family == Family::rmsprop) return {.family = family, .beta2 = 0.99, .eps = 1e-8};
  return {.family = family, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8};
}

}  // namespace

State read_state(const std::map<std::string_view, const Event*>& events) {
  State state;
  for (const auto& [name, event] : events) {
    if (name == "weight") continue;
    if (event->tensor) state.emplace(name, event->tensor->probes);
    if (const auto value = number(event->attributes, "@value")) state.emplace(name, std::vector{*value});
  }
  return state;
}

std::vector<Moments> read_moments(const State& state, size_t probes) {
  // Momentum keeps no count, and needs only to know that this is not its first update.
  std::vector<Moments> moments(probes, {.count = state.contains("momentum_buffer") ? 1.0 : 0.0});
  for (const auto& [name, member] : kStates) {
    const auto entry = state.find(name);
    if (entry == state.end()) continue;
    const std::vector<double>& values = entry->second;
    if (values.size() != probes && values.size() != 1) continue;
    for (size_t i = 0; i < probes; ++i) moments[i].*member = values[i % values.size()];
  }
  return moments;
}

std::string class_of(const Event& group) { return text(group.attributes, "@class").value_or("optimizer"); }

std::string label_of(const Event& group) { return group.name + "/" + group.slot; }

std::optional<Formula> declared_formula(const Event& group) {
  const frameworks::OptimizerClass* known = frameworks::optimizer_named(class_of(group));
  if (known == nullptr || !number(group.attributes, "lr")) return std::nullopt;
  Formula formula = suggested_formula(known->family, group.attributes);
  formula.decoupled |= known->decoupled;
  if (known->quirk != nullptr) formula.*known->quirk = !(formula.*known->quirk);
  if (known->initial_squares != 0) formula.initial_squares = known->initial_squares;
  return formula;
}

Formula suggested_formula(Family family, const Attributes& group) {
  Formula formula = usual(family);
  for (const Key& key : kKeys) {
    if (key.number != nullptr) formula.*key.number = number(group, key.name).value_or(formula.*key.number);
  }
  for (const auto& [name, flag] : kFlags) {
    if (const auto value = number(group, name)) formula.*flag = *value != 0;
  }
  return formula;
}

std::optional<Cause> cause_of(std::string_view key) {
  const auto known = std::ranges::find(kKeys, key, &Key::name);
  return known == kKeys.end() ? std::nullopt : std::optional(known->cause);
}

std::string key_in(const Attributes& group, const std::string& key) {
  for (const auto& [one, other] : kSynonyms) {
    if ((key == one || key == other) && !group.contains(key)) return std::string(key == one ? other : one);
  }
  return key;
}

bool is_bookkeeping(std::string_view key) {
  return key.starts_with('@') || std::ranges::find(kBookkeeping, key) != kBookkeeping.end();
}

}  // namespace traindiff::optimizer
