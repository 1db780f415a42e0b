// How MindSpore and PaddlePaddle spell what PyTorch's layers and optimizers are given, and what they give by default.
// Adapters record every setting under PyTorch's name and with its meaning. docs/porting.md has the measured table.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "diagnose/optimizer/formula.h"
#include "trace/event.h"

namespace traindiff::ports {

inline constexpr std::string_view kMindSpore = "mindspore";
inline constexpr std::string_view kPaddle = "paddle";

// "MindSpore" for "mindspore".
std::string_view title_of(std::string_view framework);

// Whether it is one of the framework's own layers, whose constructor is known.
bool is_known_layer(std::string_view framework, std::string_view class_name);

// The arguments that give a layer the setting `key` of `wanted`, such as `epsilon=1e-05` for `eps`.
std::string layer_arguments(std::string_view framework, std::string_view class_name, std::string_view key,
                            const Attributes& wanted);

// The same for an optimizer, whose class has its module's name before it. Empty if it has no such argument.
std::string optimizer_argument(std::string_view class_name, std::string_view key, double value);

// Whether an optimizer takes it as True or False.
bool is_flag_argument(std::string_view key);
// A constructor call for an optimizer that follows the formula, if the framework has one.
std::optional<std::string> optimizer_for(std::string_view framework, const optimizer::Formula& formula);

// Whether a layer or an optimizer has this value when it is given none.
bool is_default(std::string_view framework, std::string_view class_name, std::string_view key, const Value& value);

}  // namespace traindiff::ports
