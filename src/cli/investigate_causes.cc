#include "cli/investigate_causes.h"

#include <algorithm>

namespace traindiff {
namespace {

bool is_data(const Finding& finding) { return finding.cause.starts_with("data."); }

bool is_vague(const Finding& finding) { return finding.cause == "unexplained" || finding.cause == "loss.curve"; }

bool same_cause(const Finding& known, const Finding& other) {
  // Data that still differs once it is pinned is the part that could not be fed.
  if (is_data(known) && is_data(other)) return true;
  // Other causes have one fix, whichever of their places a comparison happens to name first.
  const bool of_one_place = known.cause == "model.forward" || known.cause == "model.backward";
  return known.cause == other.cause && (!of_one_place || known.where == other.where);
}

}  // namespace

bool is_set_up(const Finding& finding) {
  return finding.cause == "init.weights" || finding.cause == "rng.stream" || is_data(finding);
}

Pins pins_against(const Finding& finding, Pins pins) {
  pins.weights |= finding.cause == "init.weights";
  pins.masks |= finding.cause == "rng.stream";
  // Later batches are often drawn from the stream that has parted, and would show as a cause of their own.
  pins.batches |= finding.cause == "rng.stream" || is_data(finding);
  return pins;
}

Finding as_unrepeatable(Finding finding) {
  finding.run = Side::a;
  if (!is_set_up(finding)) {
    finding.summary = "a does not repeat. Here b stands for a second run of it. " + finding.summary;
    finding.fix = "make a repeat first: use deterministic algorithms, and look for what depends on time or on files.";
    return finding;
  }
  const char* symptom = finding.cause == "init.weights" ? "start from other weights"
                        : is_data(finding)              ? "get other batches"
                                                        : "draw other random numbers";
  finding.summary =
      std::string("a does not repeat: two runs of it ") + symptom + ". So b can't be expected to match it in that.";
  finding.evidence.clear();
  finding.fix = "seed the framework, numpy and random before the model and the data are built, alike in both runs.";
  return finding;
}

void add_causes(std::vector<PinnedFinding>& causes, const std::vector<Finding>& findings, const Pins& pins) {
  // One comparison has no duplicates of its own.
  const auto earlier = std::ssize(causes);
  for (const Finding& finding : findings) {
    const auto same = [&](const PinnedFinding& known) { return same_cause(known.finding, finding); };
    if (std::none_of(causes.begin(), causes.begin() + earlier, same)) causes.push_back({finding, pins});
  }
}

std::vector<Finding> without_effects(const std::vector<PinnedFinding>& causes) {
  const auto moment = [](const Finding& finding) { return std::pair(finding.step.value_or(0), finding.phase); };
  std::vector<Finding> findings;
  for (const PinnedFinding& cause : causes) {
    const auto explains = [&](const PinnedFinding& other) {
      return !is_vague(other.finding) && !is_set_up(other.finding) && moment(other.finding) <= moment(cause.finding);
    };
    if (!is_vague(cause.finding) || std::ranges::none_of(causes, explains)) findings.push_back(cause.finding);
  }
  return findings;
}

}  // namespace traindiff
