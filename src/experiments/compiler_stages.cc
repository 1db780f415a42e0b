#include "experiments/compiler_stages.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "experiments/compiler_findings.h"
#include "experiments/delta_debugging.h"
#include "experiments/examination.h"
#include "finding/words.h"
#include "report/verdict.h"
#include "trace/reader.h"

namespace traindiff::experiments {
namespace {

using Switches = std::set<CompilerSwitch>;

Switches fallback_random() { return {{SwitchKind::setting, "fallback_random", "True"}}; }

// Each takes away one kind of Inductor's rewriting.
Switches cautious_settings() {
  return {{SwitchKind::setting, "pattern_matcher", "False"},
          {SwitchKind::setting, "emulate_precision_casts", "True"},
          {SwitchKind::setting, "layout_optimization", "False"},
          {SwitchKind::setting, "allow_buffer_reuse", "False"},
          {SwitchKind::setting, "epilogue_fusion", "False"}};
}

Switches operator+(Switches one, const Switches& other) {
  one.insert(other.begin(), other.end());
  return one;
}

// The stages up to that of the run's own back end, which is the last.
std::vector<Stage> stages_of(const Switches& has) {
  const auto uses = [&](const Stage& stage) { return has.contains({SwitchKind::backend, std::string(stage.backend)}); };
  std::vector<Stage> stages(kStages.begin(), kStages.end());
  while (stages.size() > 1 && !uses(stages.back())) stages.pop_back();
  if (uses(kOtherBackend)) stages.push_back(kOtherBackend);
  return stages;
}

// One compiled run, held against the uncompiled one.
struct Trial {
  enum class Outcome : uint8_t { agrees, parts, open };

  Outcome outcome = Outcome::open;
  Finding seen;  // where it parts
  std::string why_open;
  RunResult run;

  bool agrees() const { return outcome == Outcome::agrees; }
  bool parts() const { return outcome == Outcome::parts; }
};

struct SearchResult {
  std::optional<Finding> other_draws;  // where Inductor's random numbers show
  std::optional<StageResult> fault;
  std::string why_open;  // why it is not known whether the compiled run agrees with the uncompiled one
  bool repeats = true;
};

class Search {
 public:
  Search(Runner& runner, const CompiledRun& run, bool exact)
      : runner_(runner), request_(run.request), has_(run.has), stages_(stages_of(run.has)), exact_(exact) {}

  SearchResult run() {
    try {
      RunRequest request = request_;
      request.compiler = {{SwitchKind::off}};
      request.keep_values = request.feed != Feed();
      request.feed = {};
      const RunResult uncompiled = runner_.run(request, describe(request));
      reference_ = uncompiled.recording;
      draws_ = uncompiled.draws;
    } catch (const InputError& error) {
      return {.why_open = error.what()};
    }
    if (trial({}).agrees()) return {};
    if (!trial({{SwitchKind::off}}).agrees())
      return {.why_open = "two uncompiled runs of it were not seen to agree.", .repeats = false};
    if (!trial({}).parts()) return {.why_open = trial({}).why_open};

    SearchResult blame;
    if (has_.contains({SwitchKind::backend, "inductor"}) && draws_ && has_other_draws()) {
      blame.other_draws = trial({}).seen;
      always_ = fallback_random();
    }
    if (trial(always_).parts()) blame.fault = find_fault();
    blame.why_open = trial(always_).why_open;
    return blame;
  }

 private:
  // They would hide a fault, so all later runs are made without them.
  bool has_other_draws() {
    const Trial& fallen_back = trial(fallback_random());
    if (!fallen_back.parts()) return fallen_back.agrees();
    return runner_.compare(fallen_back.run.recording, trial({}).run.recording, {}).verdict == Verdict::diverged;
  }

  Switches at(size_t stage) const {
    return stage + 1 == stages_.size() ? always_
                                       : always_ + Switches{{SwitchKind::backend, std::string(stages_[stage].backend)}};
  }

  StageResult find_fault() {
    StageResult result{.run = request_.side, .exact = exact_};
    size_t first = 0;
    for (; !trial(at(first)).parts(); ++first) {
      result.follows_last_good = trial(at(first)).agrees();
      if (result.follows_last_good) result.last_good = stages_[first];
    }
    result.stage = stages_[first];
    result.seen = trial(at(first)).seen;
    // An operator that is merely decomposed has other bits too.
    if (exact_) return result;
    for (const Switches& group : suspects(first)) {
      result.remedy = smallest_remedy(group, at(first));
      if (!result.remedy.empty() && trial(always_ + result.remedy).agrees()) return result;
    }
    result.remedy.clear();
    return result;
  }

  // The cache, which any other switch would get around too; what the script has chosen; what PyTorch does unasked.
  std::array<Switches, 3> suspects(size_t stage) {
    const bool is_inductor = stages_[stage].backend == "inductor";
    const Switches cache =
        is_inductor ? Switches{{SwitchKind::setting, std::string(kGraphCache), "False"}} : Switches();
    Switches own;
    Switches usual = is_inductor ? cautious_settings() : Switches();
    for (const CompilerSwitch& each : trial(at(stage)).run.compiler) {
      if (each.kind == SwitchKind::mode || each.kind == SwitchKind::option || each.kind == SwitchKind::config) {
        if (is_inductor) own.insert(each);
      } else if (each.kind == SwitchKind::decomposition ||
                 (each.kind == SwitchKind::dynamic && each.value != "False")) {
        (each.value == "True" ? own : usual).insert(each);
      }
    }
    return {cache, own, usual};
  }

  // Empty if not even all of them together take the difference away.
  Switches smallest_remedy(const Switches& group, const Switches& base) {
    const std::vector<CompilerSwitch> all(group.begin(), group.end());
    const auto pick = [&](const Subset& subset) {
      Switches picked;
      for (const size_t i : subset) picked.insert(all[i]);
      return picked;
    };
    const auto mends = [&](const Subset& subset) { return trial(base + pick(subset)).agrees(); };
    const Subset whole = index_range(0, all.size());
    return whole.empty() || !mends(whole) ? Switches() : pick(smallest_failing(whole, mends));
  }

  const Trial& trial(const Switches& switches) {
    const auto [known, is_new] = trials_.try_emplace(switches);
    Trial& trial = known->second;
    if (!is_new) return trial;
    try {
      trial.run = run_with(switches, false);
      judge(trial);
    } catch (const InputError& error) {
      trial.why_open = error.what();
    }
    return trial;
  }

  RunResult run_with(const Switches& switches, bool jitter) {
    RunRequest request = request_;
    request.compiler = switches;
    request.feed_from = &reference_;
    request.jitter = jitter;
    return runner_.run(request, describe(request));
  }

  void judge(Trial& trial) {
    DiffOptions options{.exact = exact_, .is_rerun = true, .noise = noise_};
    Report report = runner_.compare(reference_, trial.run.recording, options);
    if (!exact_ && !noise_ && std::ranges::any_of(report.findings, is_near_tolerance)) {
      options.noise = noise_ = run_with({{SwitchKind::off}}, true).recording;
      report = runner_.compare(reference_, trial.run.recording, options);
    }
    runner_.tell("against the uncompiled run", describe(report));
    if (report.verdict == Verdict::identical || report.verdict == Verdict::rounding) {
      trial.outcome = Trial::Outcome::agrees;
    } else if (report.findings.empty()) {
      trial.why_open = report.notes.empty() ? "the comparison is inconclusive." : report.notes.front().summary;
    } else if (report.findings.front().cause == Cause::init_weights) {
      // As late in a run, where the weights of a compiled step function can't be fed.
      trial.why_open = "the two don't start from the same weights.";
    } else {
      trial.outcome = Trial::Outcome::parts;
      trial.seen = report.findings.front();
      if (trial.seen.step) *trial.seen.step += reference_.steps.start;
    }
  }

  Runner& runner_;
  RunRequest request_;
  Switches has_;
  std::vector<Stage> stages_;
  bool exact_;
  Recording reference_;
  bool draws_ = false;
  std::optional<Recording> noise_;
  Switches always_;
  std::map<Switches, Trial> trials_;
};

// A run without seeds can't be held against itself until it is given some.
SearchResult search(Runner& runner, CompiledRun run, bool exact) {
  SearchResult result = Search(runner, run, exact).run();
  if (result.repeats || run.request.pins.contains("framework")) return result;
  run.request.pins.insert({"python", "numpy", "framework", "workers"});
  return Search(runner, run, exact).run();
}

bool are_alike(const StageResult& a, const StageResult& b) {
  return a.stage.id == b.stage.id && a.remedy == b.remedy && a.seen.where == b.seen.where &&
         a.seen.phase == b.seen.phase;
}

}  // namespace

CompilerBlame blame_compiler(Runner& runner, const std::vector<CompiledRun>& runs, const BlameOptions& options) {
  std::vector<SearchResult> blames;
  blames.reserve(runs.size());
  for (const CompiledRun& run : runs) blames.push_back(search(runner, run, options.exact));
  const bool share_draws = blames.size() == 2 && blames[0].other_draws && blames[1].other_draws;
  const bool share_fault =
      blames.size() == 2 && blames[0].fault && blames[1].fault && are_alike(*blames[0].fault, *blames[1].fault);

  CompilerBlame all;
  for (size_t i = 0; i < runs.size(); ++i) {
    const Side side = runs[i].request.side;
    if (blames[i].other_draws && !share_draws)
      all.findings.push_back(random_numbers_finding(side, *blames[i].other_draws));
    if (blames[i].fault && !share_fault) all.findings.push_back(stage_finding(*blames[i].fault));
    if (blames[i].why_open.empty()) continue;
    all.is_settled = false;
    all.notes.push_back(reason(fmt::format("It is not known whether {} agrees with its own uncompiled run: {}",
                                           side_name(side), blames[i].why_open),
                               ""));
  }
  const bool is_explained = options.has_other_cause || !all.findings.empty();
  if (share_draws && !is_explained) all.findings.push_back(random_numbers_finding(Side::both, *blames[1].other_draws));
  if (share_fault) {
    blames[1].fault->run = Side::both;
    (is_explained ? all.notes : all.findings).push_back(stage_finding(*blames[1].fault));
  }
  return all;
}

}  // namespace traindiff::experiments
