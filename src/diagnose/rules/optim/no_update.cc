#include "diagnose/measure/one_run/backward_passes.h"
#include "diagnose/measure/one_run/job_history.h"
#include "diagnose/measure/one_run/metrics.h"
#include "diagnose/measure/one_run/weight_copies.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::optim_no_update {
namespace {

constexpr std::string_view kExplanation = R"(
The run takes gradients again and again, and its weights stay as they are.

`check` tells an optimizer that never steps, one that holds other parameters, gradients that are cleared before the step
or never made, a learning rate of 0, updates too small for the weights' type, and copies of the weights that never go
back into the model. A script that may only be computing gradients gets a note, and one that takes its inputs'
gradients gets nothing.
)";

// A test of gradients takes a few and throws them away. A script that has built an optimizer means to train.
constexpr int64_t kClearedWithOptimizer = 4;
constexpr int64_t kClearedWithoutOptimizer = 9;
// Nor does such a test add up more micro-batches than this.
constexpr int64_t kMostAccumulated = 16;
// After earlier updates: times the most passes that one of those had.
constexpr int64_t kOverdue = 4;
// A warm-up starts from a rate of 0, and 16-bit weights can round their first small updates away.
constexpr int64_t kIdleUpdates = 5;
// In a row, after training has begun: updates that change no weight, though the rate times the gradient is this share
// of the weights' norm, which is far above float32's rounding.
constexpr int64_t kStoppedUpdates = 8;
constexpr double kSureStep = 1e-5;
// A schedule may end at 0 a little before the run does.
constexpr int64_t kRatelessUpdates = 20;

Finding no_update(const char* kind, int64_t step, std::string summary, std::string fix) {
  return {.cause = Cause::optim_no_update,
          .step = step,
          .phase = Phase::update,
          .summary = std::move(summary),
          .evidence = {{"kind", kind}},
          .fix = std::move(fix)};
}

struct Judgement {
  Finding finding;
  bool is_fault = true;
  bool shows_in_curve = false;  // a long run's `loss.stalled` gives the same reason
};

// Of the last model that was trained.
class Updates {
 public:
  void check_step(const JobStep& step, Candidates& out);
  void check_ranks(const IndexedStep& step, int64_t index, Candidates& /*out*/) { copies_.add(step, index); }
  void check_end(const JobHistory& job, Candidates& out) const;

 private:
  void add_update(const std::vector<RankStep>& ranks, const StepMetrics& metrics);
  std::optional<Judgement> judge_missing_update() const;
  std::optional<Judgement> judge_idle_updates() const;
  std::optional<Judgement> judge_copies() const;

  bool is_later_model_ = false;
  BackwardPasses last_;
  int64_t last_step_ = 0;
  bool last_is_complete_ = false;
  int64_t most_passes_ = 0;  // for one update

  int64_t updates_ = 0;
  int64_t first_step_ = 0;
  std::map<std::string, std::string> weights_;  // by optimizer: their hashes after its last update
  int64_t idle_updates_ = 0;                    // in a row, up to the last
  int64_t rateless_updates_ = 0;                // the same, with no learning rate above 0
  int64_t rateless_from_ = 0;
  int64_t stopped_updates_ = 0;  // the same, with a step that should have shown
  int64_t stopped_from_ = 0;
  std::optional<double> first_rate_;
  std::optional<double> last_rate_;
  bool has_gradients_ = false;
  std::string optimizer_lacks_;  // a parameter with a gradient, if the optimizer has none of those
  int64_t cleared_updates_ = 0;  // with detail, in a row: the gradients were gone when the optimizer stepped
  WeightCopies copies_;
};

void Updates::add_update(const std::vector<RankStep>& ranks, const StepMetrics& metrics) {
  if (updates_++ == 0) first_step_ = metrics.step;
  last_rate_ = largest_rate(ranks);
  if (updates_ == 1) first_rate_ = last_rate_;
  has_gradients_ |= metrics.gradient_norm > 0;
  const std::string weights = weights_after(ranks);
  const auto known = weights_.try_emplace(metrics.optimizer, weights).first;
  // A model that the optimizer doesn't hold is read later, and may be gone by the end of the run.
  const bool is_same = weights.empty() ? known->second.empty() : known->second.starts_with(weights);
  known->second = weights;
  idle_updates_ = is_same && !weights.empty() ? idle_updates_ + 1 : 0;
  const bool is_due = last_rate_.value_or(0) * metrics.gradient_norm.value_or(0) > kSureStep * *metrics.weight_norm;
  if (stopped_updates_ == 0) stopped_from_ = metrics.step;
  stopped_updates_ = idle_updates_ > 0 && is_due ? stopped_updates_ + 1 : 0;
  if (rateless_updates_ == 0) rateless_from_ = metrics.step;
  rateless_updates_ = last_rate_ == 0 && is_same ? rateless_updates_ + 1 : 0;

  const Step& step = ranks.front().step;
  if (!step.detailed) return;
  const AppliedGradients applied = applied_gradients_of(step);
  const bool is_lost = !applied.first_with_gradient.empty() && !applied.has_values && last_rate_;
  optimizer_lacks_ = is_lost && !applied.holds_some ? applied.first_with_gradient : "";
  cleared_updates_ = is_lost && applied.holds_some ? cleared_updates_ + 1 : 0;
}

void Updates::check_step(const JobStep& step, Candidates& /*out*/) {
  const StepMetrics& metrics = step.metrics;
  if (metrics.new_model && updates_ > 0) {
    *this = {};
    is_later_model_ = true;
  }
  last_ = backward_passes_of(step.ranks.front().step);
  last_step_ = metrics.step;
  last_is_complete_ = step.ranks.front().step.complete;
  if (!last_.updates) return;
  most_passes_ = std::max({most_passes_, last_.count, int64_t{1}});
  // A loss scaler leaves out the others.
  if (metrics.weight_norm && std::isfinite(metrics.gradient_norm.value_or(0))) add_update(step.ranks, metrics);
}

std::optional<Judgement> Updates::judge_missing_update() const {
  if (last_.updates || last_.count <= kClearedWithOptimizer) return std::nullopt;
  const bool updated_before = !last_.is_new_model;
  bool is_fault = false;
  if (updated_before) {
    // Once an optimizer has stepped, only the hashes can show that the script doesn't go on by hand.
    if (most_passes_ == 0 || last_.same_weights <= kOverdue * most_passes_ || !last_.in_training_mode)
      return std::nullopt;
    is_fault = true;
  } else if (last_.has_optimizer) {
    is_fault = last_.cleared >= kClearedWithOptimizer || (last_is_complete_ && last_.most_added > kMostAccumulated);
  } else {
    is_fault = last_.cleared >= kClearedWithoutOptimizer && last_.in_training_mode && last_.has_batches;
  }
  Finding finding = no_update(
      "no_step", last_step_,
      fmt::format("{} backward passes give the parameters gradients, and no optimizer steps after them.", last_.count),
      updated_before || last_.has_optimizer
          ? "call `optimizer.step()` after backward, and check any condition that it is under."
          : "step an optimizer after backward. An update by hand must change each weight in place: `p -= lr * p.grad` "
            "under no_grad, and not `p = p - lr * p.grad`.");
  if (updated_before) finding.summary += fmt::format(" No earlier update needed more than {}.", most_passes_);
  finding.evidence.emplace("passes", last_.count);
  if (!is_fault) {
    finding.summary += " That is right if the script only computes gradients, or was to accumulate more.";
    finding.fix.clear();
  }
  return Judgement{std::move(finding), is_fault};
}

std::optional<Judgement> Updates::judge_idle_updates() const {
  if (updates_ < kIdleUpdates) return std::nullopt;
  if (rateless_updates_ == updates_ || (rateless_updates_ >= kRatelessUpdates && 2 * rateless_updates_ > updates_)) {
    return Judgement{
        no_update("learning_rate", rateless_from_,
                  fmt::format("The learning rate is 0 in the last {} of {}, which leave the weights as they are.",
                              rateless_updates_, plural(updates_, "update")),
                  "set a learning rate above 0. Check that its scheduler is stepped, and is told the "
                  "run's real number of steps."),
        true, rateless_updates_ == updates_};
  }
  // Weight decay may still move the weights.
  if (cleared_updates_ >= kIdleUpdates) {
    return Judgement{
        no_update("cleared", first_step_,
                  fmt::format("In the last {} with detail, the gradients that backward leaves are zero "
                              "or gone when the optimizer steps.",
                              plural(cleared_updates_, "update")),
                  "clear the gradients after the optimizer's step or before backward, and not between them.")};
  }
  if (idle_updates_ < updates_ && stopped_updates_ >= kStoppedUpdates) {
    return Judgement{
        no_update("stopped", stopped_from_,
                  fmt::format("The last {} leave the weights as they are, though there are gradients and the "
                              "learning rate is {}.",
                              plural(stopped_updates_, "update"), precise(*last_rate_)),
                  "check under which conditions the optimizer's step leaves its update out, and keep the "
                  "weights in float32.")};
  }
  if (idle_updates_ < updates_) return std::nullopt;
  const std::string same = fmt::format("The weights are the same after each of {}.", plural(updates_, "update"));
  if (!optimizer_lacks_.empty()) {
    return Judgement{
        no_update("other_parameters", first_step_,
                  fmt::format("{} The optimizer holds none of the parameters that get gradients, such as {}.", same,
                              optimizer_lacks_),
                  "build the optimizer from this model's parameters, after the model is copied, rebuilt or "
                  "has its layers replaced.")};
  }
  if (!has_gradients_) {
    return Judgement{
        no_update("no_gradients", first_step_, same + " No parameter gets a gradient other than 0.",
                  "call backward, and look for a detach, a frozen model, or a loss that is multiplied by 0."),
        true, true};
  }
  Judgement judgement{no_update("unchanged", first_step_, same,
                                "raise the learning rate, and keep the weights in float32: a smaller update than half "
                                "their last bit is lost. Check that the optimizer has this model's parameters."),
                      !(last_rate_ > first_rate_), true};
  if (last_rate_)
    judgement.finding.summary += fmt::format(" The learning rate is {} at the last.", precise(*last_rate_));
  if (!judgement.is_fault) judgement.finding.summary += " But it is still warming up.";
  return judgement;
}

std::optional<Judgement> Updates::judge_copies() const {
  if (copies_.lost_updates() < kIdleUpdates) return std::nullopt;
  return Judgement{no_update(
      "not_copied", copies_.first_step(),
      fmt::format(
          "The optimizer steps copies of the weights, which have moved by {} in {} with detail. The model's own "
          "weights are the same in all of those.",
          rough(copies_.distance()), plural(copies_.lost_updates(), "update")),
      "after each step, copy the optimizer's tensors back into the model's weights; if they are shards, all-gather "
      "them.")};
}

void Updates::check_end(const JobHistory& job, Candidates& out) const {
  std::optional<Judgement> found = judge_missing_update();
  // A part of a run may well have a learning rate of 0.
  if (!found && (job.is_from_start || is_later_model_)) found = judge_idle_updates();
  if (!found) found = judge_copies();
  if (!found) return;
  Relations relations{.follows = {Cause::nonfinite_origin, Cause::loss_spike, Cause::loss_explosion},
                      .until = kEndOfRun,
                      .is_listed_last = true};
  (found->shows_in_curve ? relations.follows : relations.explains).push_back(Cause::loss_stalled);
  out.add(found->is_fault ? Standing::fault : Standing::note, std::move(found->finding), std::move(relations));
}

}  // namespace

Rule rule() { return with_state<Updates>({Cause::optim_no_update, kExplanation}); }

}  // namespace traindiff::rules::optim_no_update
