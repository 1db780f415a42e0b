#include "cli/bisect_differences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cli/bisect_candidates.h"
#include "cli/console.h"
#include "cli/smallest_set.h"
#include "diagnose/endings.h"
#include "diagnose/environment/suspects.h"
#include "diagnose/wording.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

// Of sets that each part the runs by themselves.
constexpr int kMostCulprits = 3;
constexpr size_t kMostConsequences = 3;

class Bisection {
 public:
  Bisection(Trials& trials, const std::string& command_a, const std::string& command_b)
      : trials_(trials), command_a_(command_a), command_b_(command_b) {}

  Report run() {
    const Observed& a = references_[{}] = trials_.run(command_a_, "--a", "a, the reference");
    if (auto report = trials_.check_repetition(command_a_, "--a", a)) return *report;
    const Observed b = trials_.run(command_b_, "--b", "b");
    Report report = trials_.compare(a, b);
    if (!trials_.choose_target(report)) return report;
    find_candidates(a, b);
    Subset open;
    for (size_t i = 0; i < candidates_.size(); ++i) open.insert(i);
    results_.emplace(open, Result{&a, b, report});
    if (fails({})) return without_culprit(results_.at({}).report, open);

    std::vector<Finding> findings;
    for (int round = 0; round < kMostCulprits && fails(open); ++round) {
      const Subset culprit = smallest_failing(open, [&](const Subset& kept) { return fails(kept); });
      for (const size_t i : culprit) open.erase(i);
      for (const size_t i : culprit) findings.push_back(confirmed(i, culprit));
    }
    if (fails(open)) {
      notes_.push_back(reason(fmt::format("The runs also part with only these left: {}.", names(open)),
                              "fix what was found, and bisect again."));
    } else if (!open.empty()) {
      notes_.push_back(reason(
          fmt::format("With what was found taken back, the runs agree, though these are left: {}.", names(open)), ""));
    }
    report.findings.clear();
    report.notes = notes_;
    return trials_.conclude(std::move(report), std::move(findings));
  }

 private:
  struct Result {
    const Observed* a;
    Observed b;
    Report report;
  };

  static std::vector<Change> undoing(const std::vector<Candidate>& candidates) {
    std::vector<Change> plan;
    plan.reserve(candidates.size());
    for (const Candidate& each : candidates) plan.push_back(each.undoing);
    return plan;
  }

  // A setting that follows from a variable or from an import is no difference of its own.
  void find_candidates(const Observed& a, const Observed& b) {
    candidates_ = start_up_candidates(a, trials_.second_variables(), b);
    const Observed rest = candidates_.empty() ? b : with_start_up_undone(b);
    const std::vector<Candidate> settings = setting_candidates(a, rest);
    const std::vector<Candidate> features = feature_candidates(a, rest);
    if (!candidates_.empty()) {
      Subset left;
      for (size_t i = 0; i < settings.size() + features.size(); ++i) left.insert(candidates_.size() + i);
      results_.emplace(left, Result{&a, rest, trials_.compare(a, rest)});
    }
    for (const auto* more : {&settings, &features}) candidates_.insert(candidates_.end(), more->begin(), more->end());
  }

  // Drops those that b can't run without.
  Observed with_start_up_undone(const Observed& b) {
    while (!candidates_.empty()) {
      try {
        return trials_.run(command_b_, "--b", "b with a's variables and order of imports", undoing(candidates_));
      } catch (const InputError&) {
        drop_vital_candidate();
      }
    }
    return b;
  }

  void drop_vital_candidate() {
    Subset all;
    for (size_t i = 0; i < candidates_.size(); ++i) all.insert(i);
    const size_t vital = *smallest_failing(all, [&](const Subset& undone) {
                            std::vector<Change> plan;
                            for (const size_t i : undone) plan.push_back(candidates_[i].undoing);
                            try {
                              trials_.run(command_b_, "--b", "b with a's " + names(undone), plan);
                              return false;
                            } catch (const InputError&) {
                              return true;
                            }
                          }).begin();
    notes_.push_back(
        reason(fmt::format("b fails with a's {}, so that difference was not tried.", candidates_[vital].name()), ""));
    candidates_.erase(candidates_.begin() + static_cast<std::ptrdiff_t>(vital));
  }

  // Whether the runs part when only these differences are left.
  bool fails(const Subset& kept) {
    auto known = results_.find(kept);
    if (known == results_.end()) {
      std::vector<Change> plan;
      for (size_t i = 0; i < candidates_.size(); ++i) {
        if (!kept.contains(i)) plan.push_back(candidates_[i].undoing);
      }
      const Observed& a = reference_for(plan);
      Observed b = trials_.run(
          command_b_, "--b", kept.empty() ? "b with every difference taken back" : "b with only " + names(kept), plan);
      Report report = trials_.compare(a, b);
      known = results_.emplace(kept, Result{&a, std::move(b), std::move(report)}).first;
    }
    return trials_.shows_target(known->second.report);
  }

  // A feature that is turned off in b is turned off in a too.
  const Observed& reference_for(std::vector<Change> plan) {
    std::erase_if(plan, [&](const Change& change) {
      return change.kind != "off" || !references_.at({}).features.contains(change.name);
    });
    std::set<std::string> off;
    for (const Change& change : plan) off.insert(change.name);
    if (!references_.contains(off))
      references_[off] = trials_.run(command_a_, "--a", fmt::format("a without {}", fmt::join(off, ", ")), plan);
    return references_.at(off);
  }

  std::string names(const Subset& subset) const {
    std::vector<std::string> all;
    for (const size_t i : subset)
      all.push_back((candidates_[i].undoing.kind == "import" ? "import " : "") + candidates_[i].name());
    return fmt::format("{}", fmt::join(all, ", "));
  }

  // What comes and goes with the culprit, such as the library that an import picks.
  std::string consequences(const Subset& culprit) const {
    const Result& result = results_.at(culprit);
    std::vector<std::string> clauses;
    for (const Difference& difference : differences(results_.at({}).b.environment, result.b.environment)) {
      const auto is_it = [&](size_t i) { return candidates_[i].name() == difference.name; };
      const bool says_more = difference.of == Difference::Of::library || difference.of == Difference::Of::package ||
                             difference.of == Difference::Of::setting;
      if (says_more && bears_on_numbers(difference) && std::ranges::none_of(culprit, is_it) &&
          clauses.size() < kMostConsequences)
        clauses.push_back(clause(difference));
    }
    const bool has_feature = std::ranges::any_of(culprit, [&](size_t i) { return !candidates_[i].difference; });
    return clauses.empty() || has_feature ? "" : fmt::format(" As a result, {}.", fmt::join(clauses, "; "));
  }

  Finding confirmed(size_t member, const Subset& culprit) {
    if (!fails(culprit))
      throw InputError("the runs part in one trial and agree in the next, so b does not repeat. Add --pin.");
    const Result& result = results_.at(culprit);
    const Finding seen = trials_.parting(*result.a, result.b);
    Finding finding = introduce(candidates_[member]);
    std::tie(finding.step, finding.phase, finding.where, finding.ranks) =
        std::tie(seen.step, seen.phase, seen.where, seen.ranks);
    Subset others = culprit;
    others.erase(member);
    finding.summary += consequences(culprit);
    finding.summary +=
        others.empty() ? " Confirmed: with only this difference left the runs part here, and with none they agree."
                       : fmt::format(" Confirmed: it parts the runs together with {}, and not alone.", names(others));
    if (!seen.cause.starts_with("env."))
      finding.summary += fmt::format(" It shows as {}: {}", seen.cause, seen.summary);
    finding.evidence.emplace("status", "confirmed");
    if (!others.empty()) finding.evidence.emplace("with", names(others));
    for (const char* key : {"error", "size"}) {
      if (const auto found = seen.evidence.find(key); found != seen.evidence.end()) finding.evidence.insert(*found);
    }
    return finding;
  }

  // `report` is that of the run with all of them taken back.
  Report without_culprit(Report report, const Subset& tried) const {
    const char* rest = "What is left is the code, its arguments, the data, the installed libraries and the hardware.";
    Finding note =
        reason(tried.empty() ? fmt::format("No variable, order of imports, setting or feature differs. {}", rest)
                             : fmt::format("The runs still part with {} taken back: {}. {}",
                                           plural(std::ssize(tried), "difference"), names(tried), rest),
               "for versions or commits, use --versions.");
    report.notes.insert(report.notes.begin(), notes_.begin(), notes_.end());
    report.notes.insert(report.notes.begin(), note);
    if (report.findings.empty() && trials_.is_exact()) {
      report.findings = {trials_.parting(*results_.at({}).a, results_.at({}).b)};
      report.verdict = Verdict::diverged;
    }
    return report;
  }

  Trials& trials_;
  const std::string& command_a_;
  const std::string& command_b_;
  std::vector<Candidate> candidates_;
  std::map<std::set<std::string>, Observed> references_;  // by the features that are off
  std::map<Subset, Result> results_;                      // by the differences that are left
  std::vector<Finding> notes_;
};

}  // namespace

Report bisect_differences(Trials& trials, const std::string& command_a, const std::string& command_b) {
  return Bisection(trials, command_a, command_b).run();
}

}  // namespace traindiff
