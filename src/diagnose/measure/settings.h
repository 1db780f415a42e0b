// Differences between the scalar attributes of two calls.
#pragma once

#include <string>
#include <vector>

#include "align/step_pair.h"
#include "finding/report.h"

namespace traindiff {

struct SettingDifference {
  std::string key_a;
  std::string key_b;  // two classes can have two names for epsilon
  Value a;
  Value b;
  bool numeric = false;  // known to enter the arithmetic, unlike `inplace` or `layer_idx`
  // The same for a constructor's argument that differs by the same factor, as peft's `lora_alpha` beside `scaling`.
  std::vector<SettingDifference> sources = {};

  bool is_withheld() const;  // in either run
};

// A call's attributes that start with this are its arguments: numbers and flags.
inline constexpr std::string_view kArgumentPrefix = "argument.";

// Whether a setting or an argument of this name and value is known to enter the arithmetic.
bool enters_arithmetic(std::string_view key, const Value& value);

// Those that enter the arithmetic come first, and those that are withheld last.
std::vector<SettingDifference> differing_settings(const Attributes& a, const Attributes& b);

// Adds the difference to a finding's summary and evidence, and makes setting it the fix.
void blame_setting(const SettingDifference& difference, const std::string& subject, Finding& finding);

// For a call that is in training mode in only one run.
void blame_mode(const CallPair& call, Finding& finding);

}  // namespace traindiff
