#include "diagnose/ledger.h"

#include <algorithm>
#include <utility>

#include "align/ranks/ranks.h"

namespace traindiff {

void Ledger::merge(std::vector<Entry>& entries, Finding finding, const std::string& kind, Basis basis) {
  const auto known = std::ranges::find_if(
      entries, [&](const Entry& entry) { return entry.finding.cause == finding.cause && entry.kind == kind; });
  const std::string place = finding.where.value_or("");
  if (known == entries.end()) {
    entries.push_back({std::move(finding), kind, basis, {place}});
  } else if (finding.step < known->finding.step) {  // some rules decide only at the end
    *known = {std::move(finding), kind, basis, {place}};
  } else if (finding.step == known->finding.step && known->places.insert(place).second) {
    known->finding.count += finding.count;
    ranks::unite(known->finding.ranks, finding.ranks);
  }
}

void Ledger::add(Finding finding, const std::string& kind, Basis basis) {
  merge(findings_, std::move(finding), kind, basis);
}

void Ledger::note(Finding note, const std::string& kind) { merge(notes_, std::move(note), kind, Basis::firm); }

void Ledger::locate(const std::function<std::vector<int64_t>(const std::string&, Side)>& ranks_at) {
  for (Entry& entry : findings_) {
    if (!entry.finding.ranks.empty()) continue;
    for (const std::string& place : entry.places) ranks::unite(entry.finding.ranks, ranks_at(place, entry.finding.run));
  }
}

bool Ledger::has(std::string_view cause, std::optional<std::string_view> kind) const {
  return std::ranges::any_of(findings_, [&](const Entry& entry) {
    return entry.finding.cause == cause && kind.value_or(entry.kind) == entry.kind;
  });
}

std::vector<Finding> Ledger::findings() const {
  const auto moment = [](const Finding& finding) { return std::pair(finding.step.value_or(0), finding.phase); };
  std::vector<Finding> kept;
  for (const Entry& entry : findings_) {
    const Finding& finding = entry.finding;
    const auto explains = [&](const Entry& other) {
      const auto residual = [](const Entry& each) {
        return each.basis == Basis::residual || each.finding.cause == "unexplained";
      };
      // An optimizer without its state, or with other settings on each rank, seems to follow another formula.
      const bool forgets = finding.cause == "optim.rule" &&
                           (other.finding.cause == "optim.state" || (other.kind == "ranks" && &other != &entry));
      if (forgets) return moment(other.finding) <= moment(finding);
      if (residual(entry) && !residual(other)) return moment(other.finding) <= moment(finding);
      return entry.basis != Basis::firm && moment(other.finding) < moment(finding);
    };
    if (std::ranges::none_of(findings_, explains)) kept.push_back(finding);
  }
  std::ranges::stable_sort(kept, {}, moment);
  return kept;
}

std::vector<Finding> Ledger::notes() const {
  std::vector<Finding> notes;
  notes.reserve(notes_.size());
  for (const Entry& entry : notes_) notes.push_back(entry.finding);
  return notes;
}

}  // namespace traindiff
