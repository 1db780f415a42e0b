// What a value's name says that it is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace traindiff::logs {

enum class Meaning : uint8_t {
  other,
  // Those that say where a value belongs.
  step,
  epoch,
  rank,
  run,
  split,  // training or evaluation
  tag,    // the name of the row's one value
  value,  // that value
  // Those that make a series.
  loss,  // or the metric that was asked for
  learning_rate,
  gradient_norm,
  loss_scale,
  memory,
  nan_iterations,
};

// For a value that the file gives no name.
inline constexpr std::string_view kUnnamedValue = "loss";

// Of a row's several numbers that could be its step, the one that is named best counts.
enum class Sureness : uint8_t { none, leading, fraction, plural, batch, iteration, step, global };

struct Key {
  Meaning meaning = Meaning::other;
  std::string name;  // its words in lower case, joined by "_"
  Sureness sureness = Sureness::none;
  double unit = 0;  // bytes, for memory whose name gives them

  bool makes_series() const { return meaning >= Meaning::loss; }
};

// With a `metric`, the names that end with it take the place of the losses.
Key classify(std::string_view name, const std::optional<std::string>& metric);

// "lm_loss" for "LM Loss" and for "lmLoss".
std::string normal_name(std::string_view name);

bool is_evaluation_word(std::string_view word);
bool is_evaluation(std::string_view normal_name);

// 0 for a name that says that it is the training's own loss; more for one that says so less.
int loss_rank(std::string_view normal_name);

// Of "GiB" or "MB"; 0 for another word.
double bytes_in(std::string_view unit);

}  // namespace traindiff::logs
