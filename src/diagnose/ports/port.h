// Rules write their fixes for PyTorch. Where a run is of another framework, this puts them in that framework's words.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "align/step_pair.h"
#include "diagnose/diff.h"
#include "diagnose/optimizer/formula.h"
#include "diagnose/report.h"

namespace traindiff::ports {

class Port {
 public:
  explicit Port(const DiffOptions& options) : options_(options) {}

  void learn(const StepPair& step);

  // Whether the runs are of two frameworks.
  bool crosses() const { return !framework_a_.empty() && !framework_b_.empty() && framework_a_ != framework_b_; }

  void reword(Finding& finding) const;

 private:
  struct Layer {
    Attributes a;
    Attributes b;
  };
  struct Update {
    std::string class_b;
    std::optional<optimizer::Formula> a;
    std::optional<optimizer::Formula> b;
  };

  void reword_randomness(Finding& finding) const;
  void reword_layer(Finding& finding) const;
  void reword_bias(Finding& finding) const;
  void reword_optimizer(Finding& finding) const;
  void reword_schedule(Finding& finding) const;
  void reword_calls(Finding& finding) const;
  void mention_default(Finding& finding, std::string_view class_name, std::string_view key, const Value& value) const;

  const DiffOptions& options_;
  std::string framework_a_;
  std::string framework_b_;
  std::optional<double> first_rate_;                           // a's
  bool has_schedule_ = false;                                  // in a
  bool has_groups_ = false;                                    // b's optimizer has several
  std::map<std::string, Layer, std::less<>> layers_;           // by a's name
  std::map<std::string, std::string, std::less<>> classes_b_;  // by b's name
  std::map<std::string, Update, std::less<>> updates_;         // by a's name of a parameter
};

}  // namespace traindiff::ports
