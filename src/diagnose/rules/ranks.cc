#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "align/ranks/slices.h"
#include "align/threads.h"
#include "diagnose/optimizer/settings.h"
#include "diagnose/ranks/places.h"
#include "diagnose/rules/rules.h"
#include "diagnose/wording.h"

namespace traindiff {
namespace {

size_t distinct_samples(const IndexedStep& step) {
  std::unordered_set<uint64_t> hashes;
  size_t unknown = 0;  // a large batch in a step without detail has no hashes
  for (const MicroBatch& micro_batch : step.micro_batches) {
    const Fingerprint* batch = micro_batch.reached_by_backward() ? ranks::main_batch(micro_batch) : nullptr;
    if (batch == nullptr) continue;
    unknown += batch->samples.empty() ? static_cast<size_t>(micro_batch.samples()) : 0;
    for (const SampleSummary& sample : batch->samples) hashes.insert(sample.hash);
  }
  return hashes.size() + unknown;
}

// Says whether it is a fault.
bool weigh_repeats(const Inquiry& inquiry, bool in_b, Finding& finding) {
  const size_t own = distinct_samples(in_b ? inquiry.step.b : inquiry.step.a);
  const size_t other = distinct_samples(in_b ? inquiry.step.a : inquiry.step.b);
  if (own < other && !inquiry.step.lacks_ranks()) {
    finding.summary +=
        fmt::format(" So the step trains on {} in {}, against {} in {}.",
                    plural(static_cast<int64_t>(own), "different sample"), letter(in_b), other, letter(!in_b));
    return true;
  }
  finding.summary += fmt::format(" They are compared as replicas of {}.", letter(!in_b));
  finding.fix.clear();
  return false;
}

// Whether one of the parameter's shards or slices has a value of `whole` in its place.
bool has_probes_of(const IndexedStep& step, const Parameter& parameter, const Fingerprint& whole) {
  const auto agrees = [&](const Fingerprint* part) {
    const auto differs = [](double x, double y) { return x != y || x == 0; };
    return part != nullptr && part->shard && part->shape == whole.shape && part->probes.size() == whole.probes.size() &&
           !std::ranges::equal(part->probes, whole.probes, differs);
  };
  const ranks::Spread* spread = step.ranks->find(parameter.name);
  if (spread == nullptr) return false;
  for (const ranks::Holder& holder : spread->pieces | std::views::join) {
    if (agrees(&holder.parameter->weight())) return true;
    for (const std::string& label : ranks::slicings(holder, spread->pieces.size())) {
      if (agrees(holder.rank->step.as_slice(*holder.parameter->start, label))) return true;
    }
  }
  return false;
}

// One seed draws values of its own. A shard that was given to every rank has the other run's. Says if it is a fault.
bool weigh_equal_shards(const StepPair& step, Finding& finding) {
  int64_t differing = 0;
  int64_t copied = 0;
  for (const ParameterPair& pair : step.parameters) {
    const Fingerprint& a = pair.a->weight();
    const Fingerprint& b = pair.b->weight();
    if (same_values(a, b)) continue;
    ++differing;
    copied += has_probes_of(step.a, *pair.a, b) || has_probes_of(step.b, *pair.b, a) ? 1 : 0;
  }
  // With one seed, the first tensor that is drawn does start as the whole one.
  if (copied > 1 && 3 * copied > differing) {
    finding.cause = "init.weights";
    finding.summary = "Its shards all hold the same part of the other run's starting values.";
    finding.fix =
        "load each rank's own shard, and keep a broadcast from one rank, such as DDP's, away from sharded parameters.";
  }
  return differing > 0;
}

// Those whose setting is not the other run's.
void keep_odd_ranks(const StepPair& step, bool in_b, Finding& finding) {
  const std::string key = text(finding.evidence, "setting").value_or("");
  ranks::RankList odd;
  for (const ParameterPair& pair : step.parameters) {
    const Event* wanted = (in_b ? pair.a : pair.b)->group;
    const ranks::Spread* spread = (in_b ? step.b : step.a).ranks->find((in_b ? pair.b : pair.a)->name);
    if (wanted == nullptr || spread == nullptr) continue;
    for (const ranks::Holder& holder : spread->pieces | std::views::join) {
      const Event* own = holder.parameter->group;
      if (own != nullptr &&
          optimizer::differ(number(own->attributes, key).value_or(0), number(wanted->attributes, key).value_or(0)))
        ranks::unite(odd, {holder.rank->number});
    }
  }
  if (!odd.empty()) finding.ranks = std::move(odd);
}

// If so, a fault in the forward or the backward pass gives each of them another gradient.
bool shares_layers(const IndexedStep& step) {
  return std::ranges::any_of(step.ranks->lines,
                             [](const ranks::Line& line) { return line.stages.front().front().size() > 1; });
}

}  // namespace

void RanksRule::read(const Inquiry& inquiry) {
  const StepPair& step = inquiry.step;
  in_parallel(2, step.parallel() ? step.a.ranks->events : 0,
              [&](size_t run) { found_.at(run) = rules_.at(run).judge(run == 0 ? step.a : step.b); });
  for (Finding& finding : found_[1]) {
    if (finding.where) finding.where = name_in_a(step, *finding.where);
  }
}

bool RanksRule::report(Inquiry& inquiry, Phase phase) {
  bool found = false;
  for (const bool in_b : {true, false}) {
    for (Finding finding : found_.at(in_b ? 1 : 0)) {
      if (finding.phase != phase) continue;
      const std::vector<Finding>& others = found_.at(in_b ? 0 : 1);
      const auto same = std::ranges::find_if(others, [&](const Finding& other) {
        return other.cause == finding.cause && other.phase == phase && other.where == finding.where;
      });
      finding.step = inquiry.step.index;
      finding.run = same != others.end() ? Side::both : side(in_b);
      bool is_fault = same == others.end();
      if (finding.cause == "data.duplicate") {
        is_fault = weigh_repeats(inquiry, in_b, finding);
      } else if (finding.cause == "rng.shared" && phase == Phase::forward) {
        // One process has other masks however the ranks are seeded.
        is_fault = is_fault && (in_b ? inquiry.step.a : inquiry.step.b).ranks->world_size > 1;
      } else if (finding.cause == "rng.shared") {
        is_fault = is_fault && weigh_equal_shards(inquiry.step, finding);
      } else if (finding.evidence.contains("setting")) {
        keep_odd_ranks(inquiry.step, in_b, finding);
      }
      if (!is_fault) {
        inquiry.ledger.note(finding, "ranks");
        continue;
      }
      // Copies that have once had other gradients or values go on to differ in every way.
      const bool may_follow =
          finding.cause == "replica.drift" || inquiry.ledger.has("replica.drift") ||
          inquiry.ledger.has("grad.unsynced") ||
          (inquiry.faulted && phase > Phase::forward && shares_layers(in_b ? inquiry.step.b : inquiry.step.a));
      inquiry.ledger.add(finding, "ranks", may_follow ? Ledger::Basis::residual : Ledger::Basis::firm);
      found = true;
    }
  }
  inquiry.faulted |= found;
  return found;
}

}  // namespace traindiff
