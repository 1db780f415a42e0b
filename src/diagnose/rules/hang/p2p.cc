#include <variant>

#include "diagnose/measure/one_run/hangs.h"
#include "diagnose/measure/one_run/process_endings.h"
#include "diagnose/measure/one_run/worlds.h"
#include "diagnose/rules/hang_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::hang_p2p {
namespace {

constexpr std::string_view kExplanation = R"(
A send has no receive, or a receive no send.

In a pipeline, the stages have other numbers of micro-batches, or two of them both receive first.
)";

// Sends to the peer, or receives from it, over all tags.
int64_t count_transfers(const Process& process, std::string_view kind, int64_t peer) {
  std::map<std::pair<std::string, int64_t>, int64_t> latest;
  for (const Event& call : process.transfers) {
    if (call.name == kind && integer_in(call, "@peer") == peer)
      latest[{call.slot, integer_in(call, "@tag")}] = integer_in(call, "@number");
  }
  int64_t count = 0;
  for (const auto& [channel, number] : latest) count += number;
  return count;
}

std::string transfers_text(const World& world, const Process& waiter) {
  const Event& call = *waiter.blocked;
  const auto peer = world.ranks.find(integer_in(call, "@peer"));
  if (peer == world.ranks.end()) return "";
  const Process& sender = call.name == "send" ? waiter : peer->second;
  const Process& receiver = call.name == "send" ? peer->second : waiter;
  return fmt::format(" Rank {} has made {} to rank {}, which has made {} from it.", sender.rank,
                     plural(count_transfers(sender, "send", receiver.rank), "send"), receiver.rank,
                     plural(count_transfers(receiver, "recv", sender.rank), "receive"));
}

void check_exit(const ProcessEndings& endings, Candidates& out) {
  for (const Hang& hang : endings.hangs) {
    const Waits* waits = std::get_if<Waits>(&hang.what);
    if (waits == nullptr || !is_transfer(*waits->first->blocked)) continue;
    Finding finding = waits_finding(*hang.world, *waits);
    finding.summary += transfers_text(*hang.world, *waits->first);
    if (!waits->all_have_come) {
      finding.fix =
          "give every send its receive, in the same order; in a pipeline, give all stages the same number of "
          "micro-batches.";
    }
    offer_hang(endings, hang, std::move(finding), out);
  }
}

}  // namespace

Rule rule() { return hang_rule(Cause::hang_p2p, kExplanation, check_exit); }

}  // namespace traindiff::rules::hang_p2p
