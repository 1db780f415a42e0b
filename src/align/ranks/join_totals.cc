#include "align/ranks/join_totals.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "align/totals.h"

namespace traindiff::ranks {
namespace {

// Sums of squares in float32, taken in other parts.
constexpr double kSameTotal = 1e-5;

// Every optimizer's weights, but only the gradients as the last backward pass left them.
std::vector<const Event*> parts_of(const Rank& rank, std::string_view name) {
  std::vector<const Event*> found = totals(rank.step, name);
  if (name == "gradient" && !found.empty()) found.erase(found.begin(), found.end() - 1);
  return found;
}

// Hashes add over shards, and a copy is counted once.
std::optional<std::string> joined_hash(const Ranks& ranks, std::string_view name) {
  std::set<uint64_t> distinct;
  for (const Rank& rank : ranks.all) {
    for (const Event* total : parts_of(rank, name)) {
      const std::optional<uint64_t> hash = hash_of_total(*total);
      if (!hash) return std::nullopt;
      distinct.insert(*hash);
    }
  }
  uint64_t sum = 0;
  for (const uint64_t hash : distinct) sum += hash;
  return fmt::format("{:x}", sum);
}

}  // namespace

double TotalJoiner::norm(const Ranks& ranks, std::string_view name) const {
  double squares = 0;
  for (const Rank& rank : ranks.all) {
    const auto copies = copies_.find(rank.number);
    for (const Event* total : parts_of(rank, name)) {
      const Attributes& attributes = total->attributes;
      const double plain = number(attributes, attributes.contains("@plain") ? "@plain" : "@norm").value_or(0);
      const double share = number(attributes, "@share").value_or(0);
      squares += ((share * share) + (plain * plain / (copies == copies_.end() ? 1 : copies->second))) /
                 std::pow(number(attributes, "@scale").value_or(1), 2);
    }
  }
  return std::sqrt(squares);
}

void TotalJoiner::learn(const Ranks& ranks, const std::vector<Event>& out) {
  copies_.clear();
  for (const Spread& spread : ranks.parameters) {
    for (const std::vector<Holder>& piece : spread.pieces) {
      const auto is_plain = [](const Holder& holder) {
        return holder.parameter->updated != nullptr && !holder.parameter->start->attributes.contains("@mesh");
      };
      const auto copies = static_cast<double>(std::ranges::count_if(piece, is_plain));
      for (const Holder& holder : piece) {
        if (is_plain(holder)) copies_.try_emplace(holder.rank->number, copies);
      }
    }
  }
  double squares = 0;
  whole_outputs_ = ranks.stages == 1;
  for (const Event& event : out) {
    if (event.kind == Kind::updated_weight) squares += event.tensor->statistics.sum_squares;
  }
  for (const Pass& pass : ranks.passes) {
    whole_outputs_ &= std::ranges::none_of(pass.micro_batch->calls, [](const Call* call) {
      return call->parent == nullptr &&
             std::ranges::any_of(call->outputs, [](const Slot& slot) { return slot.tensor->shard.has_value(); });
    });
  }
  whole_outputs_ &=
      std::ranges::all_of(ranks.parameters, [](const Spread& spread) { return spread.pieces.size() == 1; });
  // A rank that has both slices and copies counts them alike, and then no sum of the totals is the job's.
  norms_add_up_ = std::abs(norm(ranks, "weight") - std::sqrt(squares)) <= kSameTotal * std::sqrt(squares);
}

void TotalJoiner::add(const Ranks& ranks, std::vector<Event>& out) {
  const IndexedStep& first = ranks.all.front().step;
  if (first.step().detailed) learn(ranks, out);
  for (const std::string_view name : {"gradient", "weight"}) {
    if (std::ranges::all_of(ranks.all, [&](const Rank& rank) { return last_total(rank.step, name) == nullptr; }))
      continue;
    Event& total = out.emplace_back(Event{.kind = Kind::total, .name = std::string(name)});
    if (norms_add_up_ && ranks.missing.empty()) total.attributes["@norm"] = norm(ranks, name);
    if (auto hash = joined_hash(ranks, name)) total.attributes["@hash"] = std::move(*hash);
  }
  for (const Rank& rank : ranks.all) {
    for (const Event* total : totals(rank.step, "state")) {
      out.emplace_back(*total).attributes["@parameter"] =
          fmt::format("{} {}", rank.number, text(total->attributes, "@parameter").value_or(""));
    }
  }
  for (const Event* total : first.all(Kind::total)) {
    const bool is_summary = total->name == "forward" && (total->slot == "training" || whole_outputs_);
    if (is_summary || total->name == "hidden") out.push_back(*total);
  }
}

}  // namespace traindiff::ranks
