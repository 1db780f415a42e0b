#include "experiments/investigate_findings.h"

#include <algorithm>

namespace traindiff::experiments {
namespace {

// A jittered twin tracks harmless error within about 3 times, so it can't overturn a finding much further out.
constexpr double kNearTolerance = 10;

bool is_data_cause(const Finding& finding) { return family_of(finding.cause) == "data"; }

bool names_no_cause(const Finding& finding) {
  return finding.cause == Cause::unexplained || finding.cause == Cause::loss_curve;
}

bool same_cause(const Finding& known, const Finding& other) {
  // Data that still differs once batches are fed is the part that could not be fed.
  if (is_data_cause(known) && is_data_cause(other)) return true;
  // Other causes have one fix, whichever of their places a comparison happens to name first.
  const bool of_one_place = known.cause == Cause::model_forward || known.cause == Cause::model_backward;
  return known.cause == other.cause && (!of_one_place || known.where == other.where);
}

}  // namespace

bool is_setup(const Finding& finding) {
  return finding.cause == Cause::init_weights || finding.cause == Cause::rng_stream || is_data_cause(finding);
}

bool is_near_tolerance(const Finding& finding) {
  const auto error = number(finding.evidence, "error");
  const auto tolerance = number(finding.evidence, "tolerance");
  return !is_setup(finding) && error && tolerance && *error < kNearTolerance * *tolerance;
}

Feed feed_against(const Finding& finding, Feed feed) {
  feed.weights |= finding.cause == Cause::init_weights;
  feed.masks |= finding.cause == Cause::rng_stream;
  // Later batches are often drawn from the stream that has parted, and would show as a cause of their own.
  feed.batches |= finding.cause == Cause::rng_stream || is_data_cause(finding);
  return feed;
}

Finding as_unrepeatable(Finding finding) {
  finding.run = Side::a;
  if (!is_setup(finding)) {
    finding.summary = "a does not repeat. Here b stands for a second run of it. " + finding.summary;
    finding.fix = "make a repeat first: use deterministic algorithms, and look for what depends on time or on files.";
    return finding;
  }
  const char* symptom = finding.cause == Cause::init_weights ? "start from other weights"
                        : is_data_cause(finding)             ? "get other batches"
                                                             : "draw other random numbers";
  finding.summary =
      std::string("a does not repeat: two runs of it ") + symptom + ". So b can't be expected to match it in that.";
  finding.evidence.clear();
  finding.fix = "seed the framework, numpy and random before the model and the data are built, alike in both runs.";
  return finding;
}

void add_new_causes(std::vector<FedFinding>& causes, const std::vector<Finding>& findings, const Feed& feed) {
  // One comparison has no duplicates of its own.
  const auto earlier = std::ssize(causes);
  for (const Finding& finding : findings) {
    const auto same = [&](const FedFinding& known) { return same_cause(known.finding, finding); };
    if (std::none_of(causes.begin(), causes.begin() + earlier, same)) causes.push_back({finding, feed});
  }
}

std::vector<Finding> without_effects(const std::vector<FedFinding>& causes) {
  const auto moment = [](const Finding& finding) { return std::pair(finding.step.value_or(0), finding.phase); };
  std::vector<Finding> findings;
  for (const FedFinding& cause : causes) {
    const auto explains = [&](const FedFinding& other) {
      return !names_no_cause(other.finding) && !is_setup(other.finding) &&
             moment(other.finding) <= moment(cause.finding);
    };
    if (!names_no_cause(cause.finding) || std::ranges::none_of(causes, explains)) findings.push_back(cause.finding);
  }
  return findings;
}

}  // namespace traindiff::experiments
