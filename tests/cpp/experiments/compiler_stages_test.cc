#include "experiments/compiler_stages.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "experiments/bisect.h"
#include "experiments/compiler_findings.h"
#include "experiments/investigate.h"
#include "experiments/scripted_runner.h"

namespace traindiff::experiments {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using Faults = std::function<std::set<std::string>(const RunRequest&)>;  // the modules that have other values

constexpr int kUncompiled = -1;
constexpr int kDynamo = 0;
constexpr int kAutograd = 1;
constexpr int kDecompositions = 2;
constexpr int kInductor = 3;

bool switches(const RunRequest& request, const std::string& name) {
  return std::ranges::count(request.compiler, name, &CompilerSwitch::name) > 0;
}

// Commands that begin with "compiled" use Inductor.
int stage_of(const RunRequest& request) {
  const bool is_turned_off =
      request.overrides && std::ranges::count(*request.overrides, "compile", &Override::name) > 0;
  if (!request.command.starts_with("compiled") || request.compiler.contains({SwitchKind::off}) || is_turned_off)
    return kUncompiled;
  const auto* asked =
      std::ranges::find_if(kStages, [&](const Stage& stage) { return switches(request, std::string(stage.backend)); });
  return asked == kStages.end() ? kInductor : static_cast<int>(asked - kStages.begin());
}

ScriptedRunner with_faults(const Faults& faults) {
  ScriptedRunner runner;
  runner.on_run = [](const RunRequest& request) {
    RunResult result{.draws = !request.command.ends_with("without dropout")};
    if (request.command.starts_with("compiled")) result.features = {"compile"};
    if (stage_of(request) == kUncompiled) return result;
    result.compiler = {{SwitchKind::backend, "inductor"},
                       {SwitchKind::dynamic, "dynamic", "None"},
                       {SwitchKind::option, "max_autotune", "True"},
                       {SwitchKind::config, "freezing", "True"}};
    for (const char* name : {"aten.gelu.default", "aten.silu.default", "aten.t.default"}) {
      if (stage_of(request) == kDecompositions) result.compiler.insert({SwitchKind::decomposition, name, "False"});
    }
    return result;
  };
  runner.on_compare = [=](const RunRequest& a, const RunRequest& b, const DiffOptions&) {
    std::vector<std::string> modules;
    std::ranges::set_symmetric_difference(faults(a), faults(b), std::back_inserter(modules));
    if (modules.empty()) return report_of({}, stage_of(a) == stage_of(b) ? Verdict::identical : Verdict::rounding);
    return report_of({{.cause = Cause::model_forward, .step = 0, .phase = Phase::forward, .where = modules.front()}});
  };
  return runner;
}

Faults in_act_if(const std::function<bool(const RunRequest&)>& holds) {
  return [=](const RunRequest& request) {
    return holds(request) ? std::set<std::string>{"act"} : std::set<std::string>();
  };
}

// From that stage on, unless the run has the switch.
Faults from_stage(int stage, const std::string& remedy = "none") {
  return in_act_if([=](const RunRequest& request) { return stage_of(request) >= stage && !switches(request, remedy); });
}

Faults with_other_draws(const Faults& others) {
  return [=](const RunRequest& request) {
    std::set<std::string> modules = others(request);
    if (stage_of(request) >= kDecompositions && !switches(request, "fallback_random")) modules.insert("a dropout");
    return modules;
  };
}

std::vector<Finding> findings_for(const Faults& faults, const char* a = "plain", const char* b = "compiled") {
  ScriptedRunner runner = with_faults(faults);
  return investigate(runner, a, b, 3).findings;
}

auto caused_by(Cause cause) { return Field(&Finding::cause, cause); }

TEST(CompilerStages, NamesTheFirstStageThatPartsAndOffersTheOneBefore) {
  const std::vector<std::string> fixes{"disable=True", "\"eager\"", "\"aot_eager\"", "\"aot_eager_decomp_partition\""};
  for (const int stage : {kDynamo, kAutograd, kDecompositions, kInductor}) {
    const std::vector<Finding> findings = findings_for(from_stage(stage));
    ASSERT_THAT(findings, ElementsAre(caused_by(Cause::compile_stage)));
    EXPECT_EQ(text(findings[0].evidence, "stage"), kStages.at(stage).id);
    EXPECT_EQ(findings[0].where, "act");
    EXPECT_EQ(findings[0].run, Side::b);
    EXPECT_THAT(findings[0].fix.text(), HasSubstr(fixes[stage]));
  }
}

TEST(CompilerStages, BlamesTheReferenceIfThatIsTheCompiledRun) {
  EXPECT_THAT(findings_for(from_stage(kAutograd), "compiled", "plain"), ElementsAre(Field(&Finding::run, Side::a)));
}

TEST(CompilerStages, NamesTheOptionOrDecompositionWithoutWhichItAgrees) {
  for (const char* option : {"max_autotune", "freezing", "pattern_matcher", "dynamic"})
    EXPECT_EQ(text(findings_for(from_stage(kInductor, option)).at(0).evidence, "option"), option);
  EXPECT_EQ(text(findings_for(from_stage(kDecompositions, "aten.silu.default")).at(0).evidence, "decomposition"),
            "aten.silu.default");
}

TEST(CompilerStages, OffersNoRemedyThatFailsWithTheScriptsOwnBackEnd) {
  const std::vector<Finding> findings = findings_for(in_act_if([](const RunRequest& request) {
    return stage_of(request) == kInductor ||
           (stage_of(request) == kDecompositions && !switches(request, "aten.gelu.default"));
  }));
  EXPECT_FALSE(findings.at(0).evidence.contains("decomposition"));
}

TEST(CompilerStages, AFaultThatStaysUncompiledIsTheScriptsAndOnlyUncompiledRunsGiveItsOperator) {
  ScriptedRunner runner = with_faults(in_act_if([](const RunRequest& request) { return request.side == Side::b; }));
  EXPECT_THAT(investigate(runner, "plain", "compiled", 3).findings, ElementsAre(caused_by(Cause::model_forward)));
  EXPECT_THAT(runner.requests, Contains(Field(&RunRequest::operators_of, "act")));
  for (const RunRequest& request : runner.requests)
    EXPECT_TRUE(!request.operators_of || stage_of(request) == kUncompiled);
}

TEST(CompilerStages, FindsAFaultOfTheScriptAndOneOfTheCompiler) {
  const auto both = [](const RunRequest& request) {
    std::set<std::string> modules = from_stage(kAutograd)(request);
    if (request.side == Side::b) modules.insert("head");
    return modules;
  };
  EXPECT_THAT(findings_for(both), ElementsAre(Field(&Finding::where, "head"), caused_by(Cause::compile_stage)));
}

TEST(CompilerStages, OtherRandomNumbersAreNoMiscompilationAndHideNone) {
  EXPECT_THAT(findings_for(with_other_draws(from_stage(kInductor + 1))), ElementsAre(caused_by(Cause::rng_stream)));
  const std::vector<Finding> findings = findings_for(with_other_draws(from_stage(kInductor)));
  ASSERT_THAT(findings, ElementsAre(caused_by(Cause::rng_stream), caused_by(Cause::compile_stage)));
  EXPECT_EQ(text(findings[1].evidence, "stage"), "inductor");
}

TEST(CompilerStages, AStaleCacheIsNotTakenForTheSwitchThatGetsAroundIt) {
  const Faults stale =
      in_act_if([](const RunRequest& request) { return stage_of(request) == kInductor && request.compiler.empty(); });
  EXPECT_EQ(text(findings_for(stale, "plain", "compiled without dropout").at(0).evidence, "option"), "fx_graph_cache");
}

TEST(CompilerStages, WhatTheCompilerDoesToBothRunsAlikeIsNoCauseBesideAnother) {
  ScriptedRunner runner = with_faults(with_other_draws([](const RunRequest& request) {
    std::set<std::string> modules = from_stage(kAutograd)(request);
    if (request.side == Side::b) modules.insert("head");
    return modules;
  }));
  const Report report = investigate(runner, "compiled", "compiled too", 3);
  EXPECT_THAT(report.findings, ElementsAre(Field(&Finding::where, "head")));
  EXPECT_THAT(report.notes, Contains(caused_by(Cause::compile_stage)));
}

TEST(CompilerStages, RunsThatAgreeAreNeverSwitched) {
  ScriptedRunner runner = with_faults(from_stage(kInductor + 1));
  EXPECT_EQ(investigate(runner, "plain", "compiled", 3).verdict, Verdict::rounding);
  EXPECT_THAT(runner.requests, testing::Each(Field(&RunRequest::compiler, IsEmpty())));
}

TEST(CompilerStages, AStageThatFailsToRunLeavesTheNextOnlySuspected) {
  ScriptedRunner runner = with_faults(from_stage(kDecompositions));
  runner.on_run = [run = runner.on_run](const RunRequest& request) {
    if (stage_of(request) == kAutograd) throw InputError("it crashed");
    return run(request);
  };
  const Finding finding = investigate(runner, "plain", "compiled", 3).findings.at(0);
  EXPECT_EQ(text(finding.evidence, "status"), "suspected");
  EXPECT_THAT(finding.fix.text(), HasSubstr("\"eager\""));
}

TEST(CompilerStages, KeepsTheFirstFindingsIfTheScriptCannotRunUncompiled) {
  ScriptedRunner runner = with_faults(from_stage(kDynamo));
  runner.on_run = [run = runner.on_run](const RunRequest& request) {
    if (request.compiler.contains({SwitchKind::off})) throw InputError("no memory");
    return run(request);
  };
  const Report report = investigate(runner, "plain", "compiled", 3);
  EXPECT_THAT(report.findings, ElementsAre(caused_by(Cause::model_forward)));
  EXPECT_THAT(report.notes, Contains(Field(&Finding::summary, HasSubstr("not ruled out: no memory"))));
}

TEST(CompilerStages, BlamesNoStageForARunThatDoesNotRepeat) {
  ScriptedRunner runner = with_faults({});
  runner.on_compare = [](auto&&...) { return report_of({{.cause = Cause::data_values, .step = 0}}); };
  const CompilerBlame blame =
      blame_compiler(runner, {{{.side = Side::b, .command = "compiled"}, {{SwitchKind::backend, "inductor"}}}}, {});
  EXPECT_THAT(blame.findings, IsEmpty());
  EXPECT_FALSE(blame.is_settled);
}

TEST(CompilerStages, GivesSeedsToARunThatHasNone) {
  ScriptedRunner runner = with_faults(from_stage(kAutograd));
  runner.on_compare = [seeded = runner.on_compare](const RunRequest& a, const RunRequest& b, const DiffOptions& how) {
    return b.pins.contains("framework") ? seeded(a, b, how) : report_of({{.cause = Cause::init_weights, .step = 0}});
  };
  EXPECT_THAT(
      blame_compiler(runner, {{{.side = Side::b, .command = "compiled"}, {{SwitchKind::backend, "inductor"}}}}, {})
          .findings,
      ElementsAre(caused_by(Cause::compile_stage)));
}

TEST(CompilerStages, BisectGoesOnFromTheFeatureToItsStage) {
  ScriptedRunner runner = with_faults(from_stage(kAutograd));
  const std::vector<Finding> findings = bisect_differences(runner, "plain", "compiled", {}).findings;
  ASSERT_THAT(findings, Contains(caused_by(Cause::compile_stage)));
  EXPECT_EQ(text(findings[0].evidence, "stage"), "aot_autograd");
  EXPECT_EQ(text(findings[0].evidence, "feature"), "compile");
}

}  // namespace
}  // namespace traindiff::experiments
