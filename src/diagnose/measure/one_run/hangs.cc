#include "diagnose/measure/one_run/hangs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "strings/split.h"

namespace traindiff {
namespace {

// From gloo's and c10d's sources, and NCCL's watchdog.
constexpr std::array kPeerMessages = {"Connection closed by peer",
                                      "Connection reset",
                                      "Broken pipe",
                                      "Read error",
                                      "remote process exited",
                                      "ncclRemoteError",
                                      "failed to pass monitoredBarrier"};
constexpr std::array kTimeoutMessages = {"Timed out", "timed out", "Timeout", "timeout"};
// A call that every rank has made may only be moving much data, so it gets this many times as long.
constexpr double kPatienceWithNetwork = 10;

bool says_any(const Process& process, const auto& messages) {
  const std::string message = process.failure ? text(process.failure->attributes, "@message").value_or("") : "";
  return std::ranges::any_of(messages, [&](const char* part) { return message.find(part) != std::string::npos; });
}

// A journal of a few bytes can claim a million peers.
constexpr int64_t kMostUnrecorded = 4096;

// Those of the range that have a journal, and the first few thousand that have none.
std::vector<int64_t> ranks_between(const World& world, int64_t start, int64_t end, int64_t stride) {
  start = std::clamp<int64_t>(start, 0, world.size);
  end = std::min(end, world.size);
  stride = std::clamp<int64_t>(stride, 1, world.size);
  std::vector<int64_t> ranks;
  int64_t rank = start;
  for (int64_t unrecorded = 0; rank < end && unrecorded < kMostUnrecorded; rank += stride) {
    ranks.push_back(rank);
    unrecorded += world.ranks.contains(rank) ? 0 : 1;
  }
  for (auto known = world.ranks.lower_bound(rank); known != world.ranks.end() && known->first < end; ++known) {
    if ((known->first - start) % stride == 0) ranks.push_back(known->first);
  }
  return ranks;
}

// "START:END:STRIDE", or a list.
std::vector<int64_t> members_of(const Event& call, const World& world) {
  const std::string list = text(call.attributes, "@ranks").value_or("");
  std::vector<int64_t> numbers;
  for (const std::string_view word : split<std::string_view>(list, ": "))
    std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
  if (list.find(':') == std::string::npos || numbers.size() != 3) return numbers;
  return ranks_between(world, numbers[0], numbers[1], numbers[2]);
}

// What all ranks of a collective must agree on.
std::string signature(const Event& call) {
  const bool may_be_uneven = call.name == "all_to_all" || call.name == "gather" || call.name == "scatter";
  return may_be_uneven ? call.name
                       : fmt::format("{} {} {}", call.name, integer_in(call, "@size"),
                                     text(call.attributes, "@dtype").value_or(""));
}

template <typename Key>
std::map<std::pair<std::string, int64_t>, CallsByRanks> line_up(const World& world, Collectives Process::* list,
                                                                Key key) {
  std::map<std::pair<std::string, int64_t>, CallsByRanks> places;
  for (const auto& [rank, process] : world.ranks) {
    for (const auto& [group, calls] : process.*list) {
      for (const auto& [place, call] : calls) {
        auto& alike = places[{group, place}][key(call)];
        alike.first = &call;
        alike.second.push_back(rank);
      }
    }
  }
  return places;
}

// A rank that makes one call more is paired with the others' next, and that goes unnoticed while the two are alike.
CallsByRanks first_from_other_lines(const World& world, Collectives Process::* list, const std::string& group) {
  const auto source_of_call = [](const Event& call) { return text(call.attributes, "@source").value_or(""); };
  for (const auto& [place, calls] : line_up(world, list, source_of_call)) {
    if (place.first == group && calls.size() > 1 && !calls.contains("")) return calls;
  }
  return {};
}

std::optional<Hang> find_mismatch(const World& world, Collectives Process::* list) {
  for (const auto& [place, calls] : line_up(world, list, signature)) {
    if (calls.size() > 1)
      return Hang{&world, Proof::certain,
                  CollectiveMismatch{place.second, calls, first_from_other_lines(world, list, place.first)}};
  }
  return std::nullopt;
}

// "@sends" or "@receives": a count for each member, or one for all. Empty if it is neither.
std::vector<int64_t> shares_of(const Event& call, std::string_view key, size_t members) {
  const std::string list = text(call.attributes, key).value_or("");
  std::vector<int64_t> counts;
  for (const std::string_view word : split<std::string_view>(list, " ")) {
    const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), counts.emplace_back());
    if (error != std::errc() || stop != word.data() + word.size()) return {};
  }
  if (counts.size() != 1 && counts.size() != members) counts.clear();
  return counts;
}

// `calls` are the ranks' all-to-alls at one place in their group's order.
std::optional<UnmatchedShare> find_unmatched_share(const World& world, const std::map<int64_t, const Event*>& calls) {
  struct Party {
    int64_t rank = 0;
    size_t place = 0;  // in the group
    std::vector<int64_t> sends;
    std::vector<int64_t> receives;
  };
  const std::vector<int64_t> members = members_of(*calls.begin()->second, world);
  std::vector<Party> parties;
  for (size_t place = 0; place < members.size(); ++place) {
    const auto call = calls.find(members[place]);
    if (call == calls.end()) continue;
    Party party{call->first, place, shares_of(*call->second, "@sends", members.size()),
                shares_of(*call->second, "@receives", members.size())};
    if (!party.sends.empty() && !party.receives.empty()) parties.push_back(std::move(party));
  }
  for (const Party& sender : parties) {
    for (const Party& receiver : parties) {
      const int64_t sent = sender.sends[receiver.place % sender.sends.size()];
      const int64_t expected = receiver.receives[sender.place % receiver.receives.size()];
      if (sender.rank != receiver.rank && sent != expected)
        return UnmatchedShare{sender.rank, receiver.rank, sent, expected};
    }
  }
  return std::nullopt;
}

// The sizes of an all-to-all may differ between ranks. Only the calls from Python say how they are split.
std::optional<Hang> find_unmatched_exchange(const World& world) {
  const auto source_and_name = [](const Event& call) {
    return call.name + text(call.attributes, "@source").value_or("");
  };
  for (const auto& [place, alike] : line_up(world, &Process::issued, source_and_name)) {
    const auto& [any_call, ranks] = alike.begin()->second;
    if (alike.size() > 1 || any_call->name != "all_to_all") continue;
    std::map<int64_t, const Event*> calls;
    for (const int64_t rank : ranks) calls[rank] = &world.ranks.at(rank).issued.at(place.first).at(place.second);
    const std::optional<UnmatchedShare> share = find_unmatched_share(world, calls);
    if (!share) continue;
    CollectiveMismatch mismatch{.number = place.second, .share = share};
    for (const int64_t rank : {share->sender, share->receiver})
      mismatch.calls[std::to_string(rank)] = {calls.at(rank), {rank}};
    return Hang{&world, Proof::certain, std::move(mismatch)};
  }
  return std::nullopt;
}

bool is_waiting(const Process& process) { return process.blocked && (process.stall || failed_by_peer(process)); }

// The ranks that have not made the call which would end this one's wait.
std::vector<int64_t> awaited_by(const World& world, const Process& process) {
  const Event& call = *process.blocked;
  if (is_transfer(call) && integer_in(call, "@peer") >= 0) return {integer_in(call, "@peer")};
  std::vector<int64_t> absent;
  if (is_transfer(call)) absent = ranks_between(world, 0, world.size, 1);
  std::erase(absent, process.rank);
  for (const int64_t member : members_of(call, world)) {
    const auto other = world.ranks.find(member);
    const Collectives* calls = other == world.ranks.end()            ? nullptr
                               : call.attributes.contains("@flight") ? &other->second.flight_record
                                                                     : &other->second.issued;
    const bool has_come = calls != nullptr && calls->contains(call.slot) &&
                          calls->at(call.slot).rbegin()->first >= integer_in(call, "@number");
    if (!has_come && member != process.rank) absent.push_back(member);
  }
  return absent;
}

std::pair<Proof, Absence> judge_absent(const World& world, int64_t rank, const Process& waiter, double patience) {
  const bool gave_up = says_any(waiter, kTimeoutMessages);
  const bool is_long = gave_up || waiter.stalled_seconds() >= patience;
  const auto found = world.ranks.find(rank);
  if (found == world.ranks.end()) return {Proof::none, Absence::unrecorded};
  const Process& process = found->second;
  if (process.has_finished())
    return {process.closing->reason == Closing::Reason::stopped ? Proof::none : Proof::certain, Absence::finished};
  if (process.failure && !failed_by_peer(process)) return {Proof::effect, Absence::failed};
  if (process.has_vanished() && (waiter.is_live || (failed_by_peer(waiter) && !gave_up)))
    return {Proof::effect, Absence::died};
  if (!process.stall) return {gave_up ? Proof::suspected : Proof::none, Absence::running};
  const bool is_busy = number(process.stall->attributes, "@busy").value_or(0) != 0;
  return {gave_up || (is_long && !is_busy) ? Proof::suspected : Proof::none, Absence::stalled};
}

std::optional<Hang> follow_waits(const World& world, double patience) {
  Waits waits;
  Proof proof = Proof::none;
  for (const auto& [rank, process] : world.ranks) {
    if (!is_waiting(process)) continue;
    const std::vector<int64_t>& awaited = waits.awaited[rank] = awaited_by(world, process);
    waits.all_have_come &= awaited.empty();
    // The others' collective only waits for a send or a receive that is stuck.
    if (waits.first == nullptr || (is_transfer(*process.blocked) && !is_transfer(*waits.first->blocked)))
      waits.first = &process;
    for (const int64_t other : awaited) {
      if (waits.absent.contains(other) || (world.ranks.contains(other) && is_waiting(world.ranks.at(other)))) continue;
      const auto [own_proof, absence] = judge_absent(world, other, process, patience);
      waits.absent.emplace(other, absence);
      if (proof != Proof::effect && (own_proof == Proof::effect || own_proof < proof)) proof = own_proof;
    }
  }
  if (waits.first == nullptr) return std::nullopt;
  if (waits.all_have_come) {
    const bool is_long = waits.first->stalled_seconds() >= kPatienceWithNetwork * patience;
    proof = is_long || says_any(*waits.first, kTimeoutMessages) ? Proof::suspected : Proof::none;
  } else if (waits.absent.empty()) {
    proof = Proof::certain;
  }
  waits.first_from_other_lines = first_from_other_lines(world, &Process::issued, waits.first->blocked->slot);
  return Hang{&world, proof, std::move(waits)};
}

std::optional<Hang> find_open_rendezvous(const World& world, double patience) {
  std::vector<int64_t> waiting;
  std::set<double> addresses;
  const Process* longest = nullptr;
  bool gave_up = false;
  bool one_failed = false;
  for (const auto& [rank, process] : world.ranks) {
    one_failed |= process.failure && !failed_by_peer(process);
    if (!process.rendezvous || process.has_finished()) continue;
    waiting.push_back(rank);
    addresses.insert(number(process.rendezvous->attributes, "@address").value_or(0));
    gave_up |= failed_by_peer(process);
    if (longest == nullptr || process.stalled_seconds() > longest->stalled_seconds()) longest = &process;
  }
  if (longest == nullptr || (!longest->stall && !longest->failure)) return std::nullopt;
  std::vector<int64_t> absent;
  const std::vector<int64_t> listed = ranks_between(world, 0, world.size, 1);
  for (const int64_t rank : listed) {
    if (!world.ranks.contains(rank) || (!world.ranks.at(rank).rendezvous && world.ranks.at(rank).failure))
      absent.push_back(rank);
  }

  const bool is_long = gave_up || longest->stalled_seconds() >= patience;
  const Proof proof = one_failed                        ? Proof::effect
                      : !is_long                        ? Proof::none
                      : gave_up || addresses.size() > 1 ? Proof::certain
                                                        : Proof::suspected;
  return Hang{&world, proof,
              OpenRendezvous{waiting, absent, world.size - std::ssize(listed), longest, addresses.size() > 1}};
}

}  // namespace

int64_t integer_in(const Event& call, std::string_view key) {
  return static_cast<int64_t>(std::clamp(number(call.attributes, key).value_or(-1), -1.0, 1e18));
}

bool is_transfer(const Event& call) { return call.name == "send" || call.name == "recv"; }

bool failed_by_peer(const Process& process) {
  const bool in_call =
      process.failure && text(process.failure->attributes, "@message").value_or("").find("gloo") != std::string::npos;
  return ((process.blocked || process.rendezvous || in_call) && says_any(process, kTimeoutMessages)) ||
         ((process.blocked || in_call) && says_any(process, kPeerMessages));
}

std::optional<Hang> find_hang(const World& world, double patience) {
  if (std::optional<Hang> rendezvous = find_open_rendezvous(world, patience)) return rendezvous;
  const auto is_well = [](const auto& entry) {
    return entry.second.has_finished() || (entry.second.is_live && !entry.second.stall);
  };
  if (world.size < 2 || std::ranges::all_of(world.ranks, is_well)) return std::nullopt;
  std::optional<Hang> hang = find_mismatch(world, &Process::flight_record);
  // One rank may issue from Python what another issues from C++, so those lists count only where the others are
  // missing.
  const auto has_flight_record = [](const auto& entry) { return !entry.second.flight_record.empty(); };
  const auto has_trouble = [](const auto& entry) {
    return entry.second.stall || entry.second.failure || entry.second.has_vanished();
  };
  if (!hang && !std::ranges::all_of(world.ranks, has_flight_record) && std::ranges::any_of(world.ranks, has_trouble))
    hang = find_mismatch(world, &Process::issued);
  if (!hang && std::ranges::any_of(world.ranks, has_trouble)) hang = find_unmatched_exchange(world);
  return hang ? hang : follow_waits(world, patience);
}

}  // namespace traindiff
