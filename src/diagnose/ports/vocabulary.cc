#include "diagnose/ports/vocabulary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "diagnose/wording.h"

namespace traindiff::ports {
namespace {

using optimizer::Family;

enum class Meaning : uint8_t { same, complement, negation, is_tanh };

struct Word {
  std::string_view framework;
  std::string_view classes;  // the start of their names
  std::string_view key;
  std::string_view keyword;
  std::string_view usual;  // the default where it is not PyTorch's, as it is recorded
  Meaning meaning = Meaning::same;
};

// The first entry that fits counts.
constexpr auto kWords = std::to_array<Word>({
    {kMindSpore, "LayerNorm", "eps", "epsilon", "1e-07"},
    {kMindSpore, "BatchNorm", "momentum", "momentum", "", Meaning::complement},
    {kMindSpore, "GELU", "approximate", "approximate", "tanh", Meaning::is_tanh},
    {kMindSpore, "LeakyReLU", "negative_slope", "alpha", "0.2"},
    {kMindSpore, "Conv", "padding", "padding", "same"},
    {kMindSpore, "Conv", "bias", "has_bias", "False"},
    {kMindSpore, "Conv", "groups", "group", ""},
    {kMindSpore, "Dense", "bias", "has_bias", ""},
    {kMindSpore, "MaxPool", "stride", "stride", "1"},
    {kMindSpore, "AvgPool", "stride", "stride", "1"},
    {kMindSpore, "SoftmaxCrossEntropyWithLogits", "reduction", "reduction", "none"},
    {kMindSpore, "mindspore.nn.AdamWeightDecay", "eps", "eps", "1e-06"},
    {kMindSpore, "mindspore.nn.AdamWeightDecay", "weight_decay", "weight_decay", "0"},
    {kMindSpore, "mindspore.nn.SGD", "lr", "learning_rate", "0.1"},
    {kMindSpore, "mindspore.nn.RMSProp", "eps", "epsilon", "1e-10"},
    {kMindSpore, "mindspore.nn.RMSProp", "alpha", "decay", "0.9"},
    {kMindSpore, "mindspore.nn.Momentum", "nesterov", "use_nesterov", ""},
    {kMindSpore, "mindspore.nn.", "lr", "learning_rate", ""},
    {kMindSpore, "mindspore.nn.", "betas[0]", "beta1", ""},
    {kMindSpore, "mindspore.nn.", "betas[1]", "beta2", ""},
    {kMindSpore, "mindspore.nn.", "amsgrad", "use_amsgrad", ""},
    {kPaddle, "BatchNorm", "momentum", "momentum", "", Meaning::complement},
    {kPaddle, "GELU", "approximate", "approximate", "", Meaning::is_tanh},
    {kPaddle, "AvgPool", "count_include_pad", "exclusive", "False", Meaning::negation},
    {kPaddle, "paddle.optimizer.RMSProp", "eps", "epsilon", "1e-06"},
    {kPaddle, "paddle.optimizer.RMSProp", "alpha", "rho", "0.95"},
    {kPaddle, "paddle.optimizer.Adagrad", "eps", "epsilon", "1e-06"},
    {kPaddle, "paddle.optimizer.Momentum", "momentum", "momentum", "0.9"},
    {kPaddle, "paddle.optimizer.", "lr", "learning_rate", ""},
    {kPaddle, "paddle.optimizer.", "betas[0]", "beta1", ""},
    {kPaddle, "paddle.optimizer.", "betas[1]", "beta2", ""},
    {kPaddle, "paddle.optimizer.", "nesterov", "use_nesterov", ""},
    {kPaddle, "", "eps", "epsilon", ""},
    {kPaddle, "", "bias", "bias_attr", ""},
    {kPaddle, "", "dim", "axis", ""},
});

constexpr auto kLayers = std::to_array<std::string_view>(
    {"Conv1",     "Conv2",   "Conv3",   "BatchNorm", "LayerNorm", "GroupNorm",  "InstanceNorm", "GELU",
     "LeakyReLU", "Dropout", "MaxPool", "AvgPool",   "Softmax",   "LogSoftmax", "Embedding",    "CrossEntropyLoss",
     "MSELoss",   "L1Loss",  "NLLLoss", "KLDivLoss"});

const Word* find_word(std::string_view framework, std::string_view class_name, std::string_view key) {
  const auto* const word = std::ranges::find_if(kWords, [&](const Word& each) {
    return each.framework == framework && each.key == key && class_name.starts_with(each.classes);
  });
  return word == kWords.end() ? nullptr : word;
}

std::string python_literal(const Value& value, Meaning meaning) {
  const std::string shown = to_string(value);
  if (meaning == Meaning::is_tanh) return shown == "tanh" ? "True" : "False";
  if (meaning == Meaning::negation) return shown == "True" ? "False" : "True";
  if (const auto* real = std::get_if<double>(&value); real != nullptr && meaning == Meaning::complement)
    return fmt::format("{:.12g}", 1 - *real);
  return literal_text(value);
}

// A tuple is recorded as `stride.0` and `stride.1`.
std::vector<std::string> elements_of(const Attributes& wanted, std::string_view key, Meaning meaning) {
  if (const auto one = wanted.find(key); one != wanted.end()) return {python_literal(one->second, meaning)};
  std::vector<std::string> elements;
  for (auto next = wanted.find(fmt::format("{}.0", key)); next != wanted.end();
       next = wanted.find(fmt::format("{}.{}", key, elements.size()))) {
    elements.push_back(python_literal(next->second, meaning));
  }
  if (!elements.empty() && std::ranges::count(elements, elements.front()) == std::ssize(elements)) elements.resize(1);
  return elements;
}

std::string real_literal(double value) {
  const std::string shown = fmt::format("{:.6g}", value);
  return shown.find_first_of(".e") == std::string::npos ? shown + ".0" : shown;
}

}  // namespace

std::string_view title_of(std::string_view framework) {
  return framework == kMindSpore ? "MindSpore" : framework == kPaddle ? "PaddlePaddle" : "PyTorch";
}

bool is_known_layer(std::string_view framework, std::string_view class_name) {
  if (framework != kMindSpore && framework != kPaddle) return false;
  return class_name == (framework == kMindSpore ? "Dense" : "Linear") ||
         std::ranges::any_of(kLayers, [&](std::string_view start) { return class_name.starts_with(start); });
}

std::string layer_arguments(std::string_view framework, std::string_view class_name, std::string_view key,
                            const Attributes& wanted) {
  const Word* word = find_word(framework, class_name, key);
  std::vector<std::string> elements = elements_of(wanted, key, word != nullptr ? word->meaning : Meaning::same);
  if (elements.empty()) return "";
  std::string before;
  if (framework == kMindSpore && key == "padding") {
    if (elements.front().starts_with('"')) return "pad_mode=" + elements.front();
    if (elements == std::vector<std::string>{"0"}) return "pad_mode=\"valid\"";
    before = "pad_mode=\"pad\", ";
    if (elements.size() == 2) elements = {elements[0], elements[0], elements[1], elements[1]};
  }
  // Paddle takes the bias's attributes, and None for the usual ones.
  if (framework == kPaddle && key == "bias" && elements.front() == "True") elements = {"None"};
  return fmt::format("{}{}={}", before, word != nullptr ? word->keyword : key,
                     elements.size() == 1 ? elements.front() : fmt::format("({})", fmt::join(elements, ", ")));
}

bool is_flag_argument(std::string_view key) { return key == "nesterov" || key == "amsgrad" || key == "centered"; }

std::string optimizer_argument(std::string_view class_name, std::string_view key, double value) {
  const Word* word = find_word(class_name.substr(0, class_name.find('.')), class_name, key);
  if (word == nullptr && key.ends_with(']')) return "";
  return fmt::format("{}={}", word != nullptr ? word->keyword : key,
                     is_flag_argument(key) ? to_string(Value(value != 0)) : real_literal(value));
}

std::optional<std::string> optimizer_for(std::string_view framework, const optimizer::Formula& formula) {
  const optimizer::Formula& f = formula;
  if (!f.bias_correction || f.eps_inside_root || f.eps_before_correction || f.maximize) return std::nullopt;
  const auto [lr, beta1, beta2, eps, decay] =
      std::tuple(real_literal(f.lr), real_literal(f.beta1), real_literal(f.beta2), real_literal(f.eps),
                 real_literal(f.weight_decay));
  const char* amsgrad = f.amsgrad ? ", amsgrad=True" : "";
  if (framework == kPaddle && f.family == Family::adam) {
    return fmt::format(
        "paddle.optimizer.{}(learning_rate={}, beta1={}, beta2={}, epsilon={}, parameters=..., weight_decay={}{})",
        f.decoupled ? "AdamW" : "Adam", lr, beta1, beta2, eps, decay, amsgrad);
  }
  if (framework == kPaddle && f.family == Family::descent && f.dampening == 0) {
    return fmt::format(
        "paddle.optimizer.Momentum(learning_rate={}, momentum={}, parameters=..., use_nesterov={}, weight_decay={})",
        lr, beta1, to_string(Value(f.nesterov)), decay);
  }
  if (framework != kMindSpore) return std::nullopt;
  // MindSpore's other Adams add epsilon before the bias correction.
  if (f.family == Family::adam && (f.decoupled || f.weight_decay == 0)) {
    return fmt::format("mindspore.experimental.optim.AdamW(..., lr={}, betas=({}, {}), eps={}, weight_decay={}{})", lr,
                       beta1, beta2, eps, decay, amsgrad);
  }
  if (f.family == Family::rmsprop) {
    return fmt::format(
        "mindspore.experimental.optim.RMSprop(..., lr={}, alpha={}, eps={}, weight_decay={}, momentum={}, centered={})",
        lr, beta2, eps, decay, beta1, to_string(Value(f.centered)));
  }
  if (f.family != Family::descent) return std::nullopt;
  return fmt::format("mindspore.nn.SGD(..., learning_rate={}, momentum={}, dampening={}, weight_decay={}, nesterov={})",
                     lr, beta1, real_literal(f.dampening), decay, to_string(Value(f.nesterov)));
}

bool is_default(std::string_view framework, std::string_view class_name, std::string_view key, const Value& value) {
  const Word* word = find_word(framework, class_name, key);
  return word != nullptr && !word->usual.empty() && setting_text(value) == word->usual;
}

}  // namespace traindiff::ports
