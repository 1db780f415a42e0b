// What the rules share while they go through one step, in the order in which the step ran.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "align/step_pair.h"
#include "diagnose/diff.h"
#include "diagnose/ledger.h"
#include "diagnose/noise.h"
#include "trace/environment_log.h"

namespace traindiff {

using Environments = std::array<const EnvironmentLog*, 2>;  // of a's and b's first ranks

struct Inquiry {
  Inquiry(const StepPair& step, const DiffOptions& options, Ledger& ledger);

  const StepPair& step;
  const DiffOptions& options;
  Ledger& ledger;

  // A fault has been found earlier in this step, so the values after it are its effects.
  bool faulted = false;
  bool crosses_frameworks = false;
  Environments environments{};

  std::set<std::string_view> idle;   // a's names of weights that differ, and that nothing in the step depends on
  double weight_error = 0;           // the worst of the others, each against the size of all weights of its module
  double earlier_forward_error = 0;  // the worst of all earlier steps: a batch can be a model's own earlier output
  Incoming forward;                  // the worst of the training forward passes, weights included
  Incoming backward;                 // the worst of the activations' gradients
  std::optional<double> resolution;  // the largest tolerance that a forward value was held to
  double loss_factor = 1;            // b's gradients over a's, where the losses are weighted otherwise
  std::map<const PassPair*, double> pass_factors;  // the same for each pair of micro-batches

  Finding finding(std::string cause, Phase phase, std::optional<std::string_view> where = std::nullopt) const;

  // For a finding that rests on comparing the two runs' values. It ends the judging of values in this step.
  void report(Finding finding, const std::string& kind = "");
  Ledger::Basis basis() const;

  // The worst error among the step's results: its parameters' gradients, or with none of those, its models' outputs.
  // In a parallel run only their directions count, before or after they are reduced.
  std::optional<double> outcome() const { return outcome_; }

  // Whether an intermediate value that differs by `error` left no mark on the results. Attention at padded positions
  // does that, and so do a module with other boundaries and an argument that nothing reads.
  bool leaves_no_mark(double error) const;

  // A gradient's gap, against a size below which its terms have merely cancelled, and without `loss_factor`.
  Gap gradient_gap(const ParameterPair& pair, double factor) const;

  // In a parallel run: the gap between the directions of the gradients as backward left them, where both are known.
  std::optional<Gap> untreated_gap(const ParameterPair& pair) const;

  // Whether the parameter's gradient is used: a GAN's generator leaves one in the discriminator that is not.
  bool gradient_counts(const ParameterPair& pair) const;

  // The paired call whose own code uses a parameter, by one of a's names for it.
  const CallPair* host(std::string_view parameter) const;

 private:
  void find_outcome();
  Gap against_floor(Gap gap, const ParameterPair& pair) const;

  std::unordered_map<std::string_view, const CallPair*> calls_;
  double gradient_rms_ = 0;
  double treatment_ = 1;  // what clipping has left of them, where they are compared after it
  double unit_ = kFloat32Unit;
  std::optional<double> outcome_;
};

}  // namespace traindiff
