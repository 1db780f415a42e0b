#include "diagnose/measure/loaders.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::rng_workers {
namespace {

constexpr std::string_view kExplanation = R"(
Each data worker gets a copy of every generator. Seed them in `worker_init_fn` from `get_worker_info().seed`. This is
seen in workers that are forked, for the global generators and for those that the data set holds as attributes.

In `check` it is a note, since workers may share a seed on purpose: to shuffle alike before each takes its part, or to
evaluate alike each time.
)";

void diff_end(const RunMeasurements& runs, Candidates& out) {
  if (!runs.batch || runs.batch->sample_counts) return;
  const auto& [a, b] = runs.batch->loaders;
  const bool in_b = !b.shared_generator.empty();
  if (in_b != a.shared_generator.empty()) return;
  const std::string& generator = (in_b ? b : a).shared_generator;
  Finding finding = runs.batch->seen;
  finding.cause = Cause::rng_shared;
  finding.run = side(in_b);
  finding.summary += fmt::format(" {}'s data workers all draw the same numbers from {}.", letter(in_b), generator);
  finding.evidence.emplace("generator", generator);
  finding.fix =
      "seed that generator in worker_init_fn from get_worker_info().seed, which differs between workers and epochs.";
  out.fault(finding, {.effect_of = runs.batch->effect_of, .symptom = &runs.batch});
}

void check_ranks(const IndexedStep& step, int64_t index, Candidates& out) {
  Loader loader;
  loader.read(step, index);
  if (loader.shared_generator.empty()) return;
  out.note({.cause = Cause::rng_shared,
            .step = index,
            .phase = Phase::data,
            .summary = fmt::format("Several data workers start with the same state of {}, and use it. If they draw "
                                   "augmentations from it and don't seed it for each sample, they all draw the same.",
                                   loader.shared_generator),
            .evidence = {{"generator", loader.shared_generator}},
            .fix = "unless that is meant, seed it in worker_init_fn from get_worker_info().seed."},
           {.group = "workers"});
}

}  // namespace

Rule rule() {
  return {.cause = Cause::rng_shared, .explanation = kExplanation, .diff_end = diff_end, .check_ranks = check_ranks};
}

}  // namespace traindiff::rules::rng_workers
