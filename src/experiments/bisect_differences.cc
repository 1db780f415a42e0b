#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "diagnose/environment/suspects.h"
#include "experiments/bisect_candidates.h"
#include "experiments/bisect_trials.h"
#include "experiments/compiler_stages.h"
#include "experiments/delta_debugging.h"
#include "finding/words.h"
#include "trace/reader.h"

namespace traindiff::experiments {
namespace {

// Of sets that each part the runs by themselves.
constexpr int kMostCulprits = 3;
constexpr size_t kMostConsequences = 3;

class Bisection {
 public:
  Bisection(Runner& runner, const std::string& command_a, const std::string& command_b, const BisectOptions& options)
      : runner_(runner),
        trials_(runner, options),
        exact_(options.exact),
        command_a_(command_a),
        command_b_(command_b) {}

  Report run() {
    const RunResult& a = references_[{}] = trials_.run(Side::a, command_a_, "a, the reference");
    const RunResult again = trials_.run(Side::a, command_a_, "the reference again");
    if (auto report = trials_.check_repetition(a, again)) return *report;
    const RunResult b = trials_.run(Side::b, command_b_, "b");
    Report report = trials_.compare(a, b);
    if (!trials_.has_difference_to_bisect(report)) return report;
    find_candidates(a, again, b);
    Subset open = all_candidates();
    results_.emplace(open, Result{&a, b, report});
    if (diverges({})) return without_culprit(results_.at({}).report, open);

    std::vector<Finding> findings;
    for (int round = 0; round < kMostCulprits && diverges(open); ++round) {
      const Subset culprit = smallest_failing(open, [&](const Subset& kept) { return diverges(kept); });
      for (const size_t i : culprit) open.erase(i);
      for (const size_t i : culprit) std::ranges::move(explained(i, culprit), std::back_inserter(findings));
    }
    if (diverges(open)) {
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
    const RunResult* a;
    RunResult b;
    Report report;
  };

  Subset all_candidates() const { return index_range(0, candidates_.size()); }

  std::vector<Override> undoing(const Subset& subset) const {
    std::vector<Override> overrides;
    for (const size_t i : subset) overrides.push_back(candidates_[i].undo);
    return overrides;
  }

  std::vector<Override> undoing_all_but(const Subset& kept) const {
    Subset undone = all_candidates();
    for (const size_t i : kept) undone.erase(i);
    return undoing(undone);
  }

  // A setting that follows from a variable or from an import is no difference of its own.
  void find_candidates(const RunResult& a, const RunResult& again, const RunResult& b) {
    candidates_ = start_up_candidates(a, again.variables, b);
    const RunResult rest = with_start_up_undone(b);
    const size_t undone = candidates_.size();
    for (const auto& more : {setting_candidates(a, rest), feature_candidates(a, rest)})
      candidates_.insert(candidates_.end(), more.begin(), more.end());
    if (undone > 0)
      results_.emplace(index_range(undone, candidates_.size()), Result{&a, rest, trials_.compare(a, rest)});
  }

  // Drops those that b can't run without.
  RunResult with_start_up_undone(const RunResult& b) {
    while (!candidates_.empty()) {
      try {
        return trials_.run(Side::b, command_b_, "b with a's variables and order of imports", undoing(all_candidates()));
      } catch (const InputError&) {
        drop_candidate_that_b_needs();
      }
    }
    return b;
  }

  void drop_candidate_that_b_needs() {
    const auto crashes = [&](const Subset& undone) {
      try {
        trials_.run(Side::b, command_b_, "b with a's " + names(undone), undoing(undone));
        return false;
      } catch (const InputError&) {
        return true;
      }
    };
    const size_t needed = *smallest_failing(all_candidates(), crashes).begin();
    notes_.push_back(
        reason(fmt::format("b fails with a's {}, so that difference was not tried.", candidates_[needed].name()), ""));
    candidates_.erase(candidates_.begin() + static_cast<std::ptrdiff_t>(needed));
  }

  // Whether the runs part when only these differences are left.
  bool diverges(const Subset& kept) {
    auto known = results_.find(kept);
    if (known == results_.end()) {
      const std::vector<Override> overrides = undoing_all_but(kept);
      const RunResult& a = reference_for(overrides);
      RunResult b =
          trials_.run(Side::b, command_b_,
                      kept.empty() ? "b with every difference taken back" : "b with only " + names(kept), overrides);
      Report report = trials_.compare(a, b);
      known = results_.emplace(kept, Result{&a, std::move(b), std::move(report)}).first;
    }
    return trials_.shows_difference(known->second.report);
  }

  // A feature that is turned off in b is turned off in a too.
  std::vector<Override> for_reference(std::vector<Override> overrides) const {
    std::erase_if(overrides, [&](const Override& change) {
      return change.action != Override::Action::turn_off_feature || !references_.at({}).features.contains(change.name);
    });
    return overrides;
  }

  const RunResult& reference_for(const std::vector<Override>& of_b) {
    const std::vector<Override> overrides = for_reference(of_b);
    std::set<std::string> off;
    for (const Override& change : overrides) off.insert(change.name);
    if (!references_.contains(off))
      references_[off] = trials_.run(Side::a, command_a_, fmt::format("a without {}", fmt::join(off, ", ")), overrides);
    return references_.at(off);
  }

  std::string names(const Subset& subset) const {
    std::vector<std::string> all;
    for (const size_t i : subset)
      all.push_back((candidates_[i].undo.action == Override::Action::import_before ? "import " : "") +
                    candidates_[i].name());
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
    if (!diverges(culprit))
      throw InputError("the runs part in one trial and agree in the next, so b does not repeat. Add --pin.");
    const Result& result = results_.at(culprit);
    const Finding seen = trials_.first_difference(*result.a, result.b);
    Finding finding = placed_at(seen, as_finding(candidates_[member]));
    Subset others = culprit;
    others.erase(member);
    finding.summary += consequences(culprit);
    finding.summary +=
        others.empty() ? " Confirmed: with only this difference left the runs part here, and with none they agree."
                       : fmt::format(" Confirmed: it parts the runs together with {}, and not alone.", names(others));
    if (!blames_environment(seen))
      finding.summary += fmt::format(" It shows as {}: {}", id_of(seen.cause), seen.summary);
    finding.evidence.emplace("status", "confirmed");
    if (!others.empty()) finding.evidence.emplace("with", names(others));
    for (const char* key : {"error", "size"}) {
      if (const auto found = seen.evidence.find(key); found != seen.evidence.end()) finding.evidence.insert(*found);
    }
    return finding;
  }

  // For torch.compile, the stage that brings the difference says more than the feature does.
  std::vector<Finding> explained(size_t member, const Subset& culprit) {
    const Finding plain = confirmed(member, culprit);
    if (text(plain.evidence, "feature") != "compile") return {plain};
    const Result& result = results_.at(culprit);
    const std::vector<Override> overrides = undoing_all_but(culprit);
    std::vector<CompiledRun> runs;
    if (!result.a->compiler.empty())
      runs.push_back({trials_.request(Side::a, command_a_, for_reference(overrides)), result.a->compiler});
    if (!result.b.compiler.empty())
      runs.push_back({trials_.request(Side::b, command_b_, overrides), result.b.compiler});
    CompilerBlame blame = blame_compiler(runner_, runs, {.exact = result.report.verdict == Verdict::rounding});
    notes_.insert(notes_.end(), blame.notes.begin(), blame.notes.end());
    for (Finding& finding : blame.findings) {
      for (const char* key : {"in", "with"}) {
        if (plain.evidence.contains(key)) finding.evidence.emplace(key, plain.evidence.at(key));
      }
    }
    return blame.findings.empty() ? std::vector{plain} : blame.findings;
  }

  // `report` is that of the run with all of them taken back.
  Report without_culprit(Report report, const Subset& tried) {
    const char* rest = "What is left is the code, its arguments, the data, the installed libraries and the hardware.";
    Finding note =
        reason(tried.empty() ? fmt::format("No variable, order of imports, setting or feature differs. {}", rest)
                             : fmt::format("The runs still part with {} taken back: {}. {}",
                                           plural(std::ssize(tried), "difference"), names(tried), rest),
               "for versions or commits, use --versions.");
    report.notes.insert(report.notes.begin(), notes_.begin(), notes_.end());
    report.notes.insert(report.notes.begin(), note);
    if (report.findings.empty() && exact_) {
      report.findings = {trials_.first_difference(*results_.at({}).a, results_.at({}).b)};
      report.verdict = Verdict::diverged;
    }
    return report;
  }

  Runner& runner_;
  Trials trials_;
  bool exact_;
  const std::string& command_a_;
  const std::string& command_b_;
  std::vector<Candidate> candidates_;
  std::map<std::set<std::string>, RunResult> references_;  // by the features that are off
  std::map<Subset, Result> results_;                       // by the differences that are left
  std::vector<Finding> notes_;
};

}  // namespace

Report bisect_differences(Runner& runner, const std::string& command_a, const std::string& command_b,
                          const BisectOptions& options) {
  return Bisection(runner, command_a, command_b, options).run();
}

}  // namespace traindiff::experiments
