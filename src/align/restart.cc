#include "align/restart.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string>

#include "align/totals.h"

namespace traindiff {
namespace {

// A device that gives no hash sums a norm in float32. One step may move it by less, so the batch must agree too.
constexpr double kNormTolerance = 1e-5;

// Of several tensors. Both parts add up, as in a `total` event.
struct Sum {
  std::optional<uint64_t> hash = 0;
  double squares = 0;
  int64_t terms = 0;

  void add(std::optional<uint64_t> more_hash, double more_squares) {
    hash = hash && more_hash ? std::optional(*hash + *more_hash) : std::nullopt;
    squares += more_squares;
    ++terms;
  }
};

// What a step shows of the weights, and of its place in the data.
struct Marks {
  Sum before;     // all that it used; only a detailed step has this and the next two
  Sum taken;      // those of them that an optimizer then took
  Sum not_taken;  // the trainable others, which in a GAN are those that the step before updated
  Sum after;      // those that it updated
  Sum batch;
};

Marks marks_of(const Step& step) {
  Marks marks;
  std::map<std::string_view, const Event*> weights;  // a later one wins: a model may be evaluated before it is loaded
  std::set<std::string_view> taken;
  for (const Event& event : step.events) {
    if (event.kind == Kind::weight) weights[event.name] = &event;
    if (event.kind == Kind::applied_gradient) taken.insert(event.name);
    if (event.kind == Kind::batch && event.tensor && marks.batch.terms == 0) marks.batch.add(event.tensor->hash, 0);
    if (event.kind == Kind::total && event.name == "weight") {
      const double norm = number(event.attributes, "@norm").value_or(0);
      marks.after.add(hash_of_total(event), norm * norm);
    }
  }
  for (const auto& [name, event] : weights) {
    const SharedFingerprint& tensor = event->tensor;
    if (!tensor) continue;
    marks.before.add(tensor->hash, tensor->statistics.sum_squares);
    if (taken.contains(name) || number(event->attributes, "@trainable") == 1.0) {
      (taken.contains(name) ? marks.taken : marks.not_taken).add(tensor->hash, tensor->statistics.sum_squares);
    }
  }
  return marks;
}

bool agree(const Sum& a, const Sum& b, bool same_batch) {
  if (a.terms == 0 || b.terms == 0) return false;
  if (a.hash && b.hash) return a.hash == b.hash;
  return same_batch && std::abs(std::sqrt(a.squares / b.squares) - 1) < kNormTolerance;
}

// Steps that fit, each with a vote. Weights stand still over a skipped step, and then the batch decides.
using Candidates = std::map<int64_t, int64_t>;

Candidates candidates_of(const RestartedRank& rank) {
  const std::optional<Step> first = Reader(rank.later).next();
  if (!first) return {};
  const Marks start = marks_of(*first);
  Candidates candidates;
  Sum updated;  // by the step before
  int64_t index = 0;
  const auto continues = [&](bool same_batch) {
    return agree(updated, start.taken, same_batch) || agree(updated, start.not_taken, same_batch);
  };
  Run earlier(rank.earlier, {});
  while (const std::optional<Step> step = earlier.next()) {
    const Marks marks = marks_of(*step);
    const bool same_batch = agree(marks.batch, start.batch, false);
    // A step that ends with the same weights began with them. That is all there is to see if neither is detailed.
    if (continues(same_batch) || agree(marks.before, start.before, same_batch) ||
        agree(marks.after, start.after, same_batch)) {
      candidates[step->index] = same_batch ? 1 : -1;
    }
    updated = marks.after;
    index = step->index + 1;
  }
  if (index == 0 || continues(true)) candidates[index] = 0;
  return candidates;
}

}  // namespace

std::optional<int64_t> find_resumed_step(const std::vector<RestartedRank>& ranks) {
  if (ranks.empty()) return std::nullopt;
  Candidates shared = candidates_of(ranks.front());
  for (size_t i = 1; i < ranks.size() && !shared.empty(); ++i) {
    const Candidates own = candidates_of(ranks[i]);
    std::erase_if(shared, [&](const auto& candidate) { return !own.contains(candidate.first); });
    for (auto& [step, votes] : shared) votes += own.at(step);
  }
  if (shared.empty()) return std::nullopt;
  return std::ranges::max_element(shared, {}, &Candidates::value_type::second)->first;
}

}  // namespace traindiff
