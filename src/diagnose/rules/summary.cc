// What a step without detail still shows of each run by itself: its modes, its draws and its optimizer's memory.
#include <fmt/format.h>

#include <algorithm>

#include "align/totals.h"
#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

// One for each optimizer that has stepped, and a script may build optimizers without end.
constexpr size_t kMostStates = 4096;

// A state that is saved and loaded may be rounded on the way.
constexpr double kSameStateNorm = 0.02;

bool flag(const Event& event, std::string_view key) { return number(event.attributes, key).value_or(0) != 0; }

void judge_mode(Inquiry& inquiry, const Event& a, const Event& b) {
  const bool other_mode = flag(a, "@training") != flag(b, "@training");
  const bool other_statistics = flag(a, "@statistics") != flag(b, "@statistics");
  const bool one_draws = a.attributes.contains("@state") != b.attributes.contains("@state");
  if (!other_statistics && (!other_mode || !one_draws)) return;
  const auto mode = [&](const Event& run) {
    return std::string(flag(run, other_mode ? "@training" : "@statistics") ? "train" : "eval");
  };
  Finding finding = inquiry.finding("model.mode", Phase::forward, text(a.attributes, "@module").value_or(""));
  finding.summary = fmt::format(
      "In a pass {} gradients, {} in {} mode in a and in {} mode in b.", a.slot == "training" ? "with" : "without",
      other_mode ? "the model is" : "its layers with running statistics are", mode(a), mode(b));
  finding.evidence = {{"a", mode(a)}, {"b", mode(b)}};
  finding.fix = fmt::format("call model.{}() in b before it.", mode(a));
  inquiry.ledger.add(finding);
  inquiry.faulted = true;
}

}  // namespace

void SummaryRule::judge(Inquiry& inquiry) {
  const bool lost_a = loses_state(inquiry.step.a, states_a_);
  const bool lost_b = loses_state(inquiry.step.b, states_b_);
  if (inquiry.step.detailed()) return;
  for (const auto& [a, b] : pair_forwards(inquiry.step.a, inquiry.step.b)) {
    judge_mode(inquiry, *a, *b);
    const auto state_a = text(a->attributes, "@state");
    const auto state_b = text(b->attributes, "@state");
    if (inquiry.faulted || !state_a || !state_b || a->slot != "training") continue;
    // Draws that have never agreed, and raised no finding in the detailed steps, do not reach the results.
    if (state_a != state_b && draws_agreed_) {
      Finding finding = inquiry.finding("rng.stream", Phase::forward, text(a->attributes, "@module").value_or(""));
      finding.summary =
          "The forward pass draws random numbers, and the generator is in another state before it, for the first time.";
      finding.fix =
          "look for a draw or a reseeding that only one run makes before this step, such as an evaluation's loader.";
      inquiry.report(finding);
    }
    draws_agreed_ = state_a == state_b;
  }
  if (lost_a == lost_b || inquiry.ledger.has("optim.state")) return;
  Finding finding = inquiry.finding("optim.state", Phase::update);
  finding.run = side(lost_b);
  finding.summary =
      fmt::format("{}'s optimizer does not start this step from the state that its last one left.", letter(lost_b));
  finding.fix = "build the optimizer once, or load its state_dict into the new one.";
  inquiry.ledger.add(finding);
  inquiry.faulted = true;
}

bool SummaryRule::loses_state(const IndexedStep& step, States& states) {
  if (step.builds_model() || states.size() > kMostStates) states.clear();
  bool lost = false;
  for (const Event* total : totals(step, "state")) {
    const std::string parameter = text(total->attributes, "@parameter").value_or("");
    const double norm = number(total->attributes, "@norm").value_or(0);
    const auto last = states.find(parameter);
    lost |= total->slot == "before" && last != states.end() &&
            std::abs(norm - last->second) > kSameStateNorm * last->second;
    states[parameter] = norm;
  }
  return lost;
}

}  // namespace traindiff
