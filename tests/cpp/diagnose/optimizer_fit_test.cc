#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "diagnose/optimizer/identify.h"

namespace traindiff::optimizer {
namespace {

constexpr size_t kSteps = 6;
const std::vector<double> kConstant(kSteps, 1);

// Weights kept in float32, and gradients whose sizes span three decades, as a real layer's do.
History train(const Course& course, unsigned seed) {
  std::mt19937 random(seed);
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p31 - 1; };
  Probes weight(kProbeCount);
  for (double& value : weight) value = static_cast<float>(0.1 * uniform());
  std::vector<Moments> moments(kProbeCount);
  History history;
  for (size_t step = 0; step < kSteps; ++step) {
    Update update{.weight = weight, .moments = std::vector<Moments>(kProbeCount)};
    for (int i = 0; i < kProbeCount; ++i) update.gradient.push_back(uniform() * std::pow(10, -2 - i / 5.0));
    weight = replay(course.at(step), update, moments);
    for (double& value : weight) value = static_cast<float>(value);
    update.after = weight;
    update.noise = update_noise(update.weight, weight, rounding_unit(DType::float32));
    history.push_back(update);
  }
  return history;
}

Formula adamw(double lr) {
  return {.family = Family::adam,
          .lr = lr,
          .beta1 = 0.85,
          .beta2 = 0.98,
          .eps = 3e-7,
          .weight_decay = 0.05,
          .decoupled = true};
}

// Over 20 seeds and all five settings, from the usual values. A beta's error is relative to 1 - beta.
double worst_error(double lr) {
  const Formula truth = adamw(lr);
  std::vector<const Setting*> free;
  for (const Setting& setting : settings()) {
    if (setting.number != nullptr && setting.means_something(truth)) free.push_back(&setting);
  }
  const Course start{{.family = Family::adam, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, .decoupled = true}, kConstant};
  double worst = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Formula found = fit(start, train({truth, kConstant}, seed), free).formula;
    for (const Setting* setting : free) {
      const double value = setting->value(truth);
      worst = std::max(worst, std::abs(setting->value(found) - value) / (setting->is_beta() ? 1 - value : value));
    }
  }
  testing::Test::RecordProperty("worst_at_" + std::to_string(lr), std::to_string(worst));
  return worst;
}

TEST(OptimizerFit, RecoversAllOfAdamsSettingsAtOnce) {
  EXPECT_LT(worst_error(1e-3), 0.005);
  EXPECT_LT(worst_error(2e-5), 0.1);
}

TEST(OptimizerFit, NamesTheFormulaWithNoHint) {
  const std::vector<Formula> formulas{
      {.lr = 0.05},
      {.lr = 0.05, .beta1 = 0.8, .weight_decay = 0.01, .nesterov = true},
      adamw(1e-3),
      {.family = Family::adam, .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-6, .bias_correction = false},
      {.family = Family::rmsprop, .lr = 1e-3, .beta2 = 0.9, .eps = 1e-10, .eps_inside_root = true},
      {.family = Family::adagrad, .lr = 0.01, .eps = 1e-6},
      {.family = Family::adamax, .lr = 2e-3, .beta1 = 0.5, .beta2 = 0.99, .eps = 1e-7},
  };
  unsigned seed = 0;
  for (const Formula& formula : formulas) {
    const auto found = identify(train({formula, kConstant}, seed++), first_guesses({}, kConstant));
    EXPECT_EQ(found ? formula_text(found->formula) : "nothing", formula_text(formula));
  }
}

TEST(OptimizerFit, RecoversAScheduleThatNothingDeclares) {
  const Course truth{adamw(1e-3), {0.25, 0.5, 0.75, 1, 0.9, 0.6}};
  const auto found = identify(train(truth, 1), {{adamw(1), kConstant}});
  ASSERT_TRUE(found);
  for (size_t step = 0; step < kSteps; ++step) EXPECT_NEAR(found->at(step).lr / truth.at(step).lr, 1, 1e-4);
}

TEST(OptimizerFit, FindsNothingForAnUnknownFormula) {
  History history = train({adamw(1e-3), kConstant}, 2);
  for (Update& update : history) {
    for (int i = 0; i < kProbeCount; ++i) update.after[i] = update.weight[i] - std::cbrt(update.gradient[i]) / 100;
  }
  EXPECT_FALSE(identify(history, first_guesses({}, kConstant)));
}

TEST(OptimizerFit, ReconcilingLeavesOnlyWhatMustDiffer) {
  const Course truth{adamw(1e-3), kConstant};
  Course other = truth;
  other.formula.eps = 1e-8;
  Course fitted = truth;
  fitted.formula.beta2 = 0.97;
  EXPECT_EQ(formula_text(reconcile(fitted, train(truth, 3), other).formula), formula_text(truth.formula));
}

}  // namespace
}  // namespace traindiff::optimizer
