// What a module's own code has computed, as its operators and their constants show it. Those have no noise.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "align/step_pair.h"
#include "trace/event.h"

namespace traindiff {

struct CodeDifference {
  enum class Kind : uint8_t {
    none,
    mode,       // train against eval
    rewritten,  // other operators, tables or limits, which may compute the same
    constant,   // the same computation with another number
  };
  Kind kind = Kind::none;
  std::string what;  // "the scale of its attention"; empty if no one constant stands for the difference
  Value first;
  Value second;

  // "The scale of its attention is 0.25 in a and 0.26 in b."; empty if there is no such constant.
  std::string sentence(std::string_view in_first, std::string_view in_second) const;
};

// Of two `code` totals.
CodeDifference compare_code(const Attributes& first, const Attributes& second);
// That of a module, or with no name that of the loss. Null if the step has none.
const Attributes* code_of(const IndexedStep& step, std::optional<std::string_view> module);
// Of both runs' code for a call, or with none for the loss. It is `none` too where either step has no code.
CodeDifference compare_code(const StepPair& step, const CallPair* call);
// Whether that code runs an autograd function of the user's own.
bool has_own_backward(const IndexedStep& step, std::optional<std::string_view> module);
// The operators that only the first has, as "Gelu, Mul".
std::string operators_only_in(const Attributes& code, const Attributes& other);

}  // namespace traindiff
