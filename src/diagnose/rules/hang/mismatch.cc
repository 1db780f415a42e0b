#include <variant>

#include "diagnose/measure/one_run/hangs.h"
#include "diagnose/measure/one_run/process_endings.h"
#include "diagnose/measure/one_run/worlds.h"
#include "diagnose/rules/hang_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::hang_mismatch {
namespace {

constexpr std::string_view kExplanation = R"(
Where the ranks disagree, it gives the first collective whose kind, size or dtype differs between them. In an
all-to-all, that is the first in which a rank sends another more or fewer values than that one expects.
)";

// The fewest ranks, and of equally few, those without the lowest.
std::vector<int64_t> odd_ranks(const CallsByRanks& calls) {
  const auto usual = std::ranges::max_element(
      calls, {}, [](const auto& alike) { return std::pair(alike.second.second.size(), -alike.second.second.front()); });
  std::vector<int64_t> odd;
  for (const auto& [key, alike] : calls) {
    if (key != usual->first || calls.size() * alike.second.size() == 2)
      odd.insert(odd.end(), alike.second.begin(), alike.second.end());
  }
  std::ranges::sort(odd);
  return odd;
}

Finding describe_mismatch(const World& world, const CollectiveMismatch& mismatch) {
  const auto& [number, calls, earlier, share] = mismatch;
  const Event& call = *calls.begin()->second.first;
  const bool is_same_code = std::ranges::all_of(calls, [&](const auto& each) {
    const Event& other = *each.second.first;
    return other.name == call.name && text(other.attributes, "@source") == text(call.attributes, "@source");
  });
  Finding finding = hang_at(world.ranks.at(calls.begin()->second.second.front()), call);
  finding.ranks = odd_ranks(calls);
  finding.summary = fmt::format("The ranks disagree on collective {} of their group: {}.", number, calls_text(calls));
  if (share) {
    finding.ranks = {std::min(share->sender, share->receiver), std::max(share->sender, share->receiver)};
    finding.summary += fmt::format(" Rank {} sends {} to rank {}, which expects {}.", share->sender,
                                   plural(share->sent, "value"), share->receiver, share->expected);
  }
  if (std::ranges::none_of(earlier, [&](const auto& each) { return call_text(*each.second.first) == call_text(call); }))
    finding.summary += other_lines_text(earlier);
  finding.evidence.emplace("kind", is_same_code ? "size" : "order");
  finding.fix = is_same_code
                    ? "give the tensor one shape and type on every rank: pad it, or exchange the sizes first."
                    : "make every rank issue the same collectives in the same order: look for a branch on the rank "
                      "or on its data.";
  if (share) {
    finding.fix =
        "settle the sizes first: all-reduce a capacity to its maximum and pad to that, or exchange the counts and "
        "pass them as the split sizes.";
  }
  return finding;
}

void check_exit(const ProcessEndings& endings, Candidates& out) {
  for (const Hang& hang : endings.hangs) {
    if (const auto* mismatch = std::get_if<CollectiveMismatch>(&hang.what))
      offer_hang(endings, hang, describe_mismatch(*hang.world, *mismatch), out);
  }
}

}  // namespace

Rule rule() { return hang_rule(Cause::hang_collective, kExplanation, check_exit); }

}  // namespace traindiff::rules::hang_mismatch
