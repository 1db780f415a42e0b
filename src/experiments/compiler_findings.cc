#include "experiments/compiler_findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "experiments/bisect_trials.h"
#include "finding/words.h"
#include "report/verdict.h"

namespace traindiff::experiments {
namespace {

constexpr std::string_view kCacheFolder =
    ": $TORCHINDUCTOR_CACHE_DIR, or else torchinductor_$USER in the temporary folder.";
// More than these in a line of progress are only counted.
constexpr size_t kMostListed = 3;

std::string with_value(const CompilerSwitch& change) {
  return change.value.empty() ? change.name : fmt::format("{}={}", change.name, change.value);
}

// What follows "it agrees".
std::string condition(const CompilerSwitch& change) {
  switch (change.kind) {
    case SwitchKind::off:
      return "uncompiled";
    case SwitchKind::backend:
      return fmt::format(R"(with backend="{}")", change.name);
    case SwitchKind::mode:
      return fmt::format(R"(without mode="{}")", change.name);
    case SwitchKind::dynamic:
      return "with dynamic=False";
    case SwitchKind::option:
      return "without the option " + with_value(change);
    case SwitchKind::config:
      return fmt::format("with the default of torch._inductor.config.{}", change.name);
    case SwitchKind::setting:
      return "with " + with_value(change);
    case SwitchKind::decomposition:
      return "without the decomposition of " + change.name;
  }
  return {};
}

std::string instruction(const CompilerSwitch& change) {
  switch (change.kind) {
    case SwitchKind::off:
      return "pass disable=True to torch.compile";
    case SwitchKind::backend:
      return fmt::format(R"(pass backend="{}" to torch.compile, with no mode or options)", change.name);
    case SwitchKind::mode:
      return fmt::format(R"(leave mode="{}" out of torch.compile)", change.name);
    case SwitchKind::dynamic:
      return "pass dynamic=False to torch.compile";
    case SwitchKind::option:
      return fmt::format(R"(leave "{}" out of torch.compile's options)", change.name);
    case SwitchKind::config:
      return fmt::format("leave torch._inductor.config.{} at its default", change.name);
    case SwitchKind::setting:
      return fmt::format("set `torch._inductor.config.{} = {}` before the first compiled call", change.name,
                         change.value);
    case SwitchKind::decomposition:
      return fmt::format(
          "run `from torch._inductor.decomposition import decompositions; del decompositions[torch.ops.{}]` "
          "before the first compiled call",
          change.name);
  }
  return {};
}

std::string joined(const std::set<CompilerSwitch>& switches, std::string (*words)(const CompilerSwitch&),
                   std::string_view between) {
  std::vector<std::string> all;
  all.reserve(switches.size());
  for (const CompilerSwitch& change : switches) all.push_back(words(change));
  return fmt::format("{}", fmt::join(all, between));
}

Finding confirmed_at(const Finding& seen, Cause cause, Side run) {
  Finding finding =
      placed_at(seen, {.cause = cause, .run = run, .evidence = {{"feature", "compile"}, {"status", "confirmed"}}});
  finding.is_phase_known = seen.is_phase_known;
  for (const char* key : {"error", "tolerance", "span"}) {
    if (const auto found = seen.evidence.find(key); found != seen.evidence.end()) finding.evidence.insert(*found);
  }
  return finding;
}

std::string subject(Side run) { return run == Side::both ? "Each run" : std::string(side_name(run)); }

std::string stage_sentences(const StageResult& result) {
  const auto backend = [](const Stage& stage) {
    return stage.backend.empty() ? std::string(stage.title) : fmt::format(R"(backend="{}")", stage.backend);
  };
  std::string words = fmt::format("{} {} its own uncompiled run here when it is compiled with {}", subject(result.run),
                                  result.exact ? "has other bits than" : "parts from", backend(result.stage));
  if (result.last_good) words += ", and not with " + backend(*result.last_good);
  return words + fmt::format(". So the difference comes with {}{}.", result.stage.title,
                             result.follows_last_good ? "" : ", or with an earlier stage that could not be judged");
}

void add_remedy(const StageResult& result, Finding& finding) {
  const auto is_decomposition = [](const CompilerSwitch& change) { return change.kind == SwitchKind::decomposition; };
  finding.summary += fmt::format(" With its own back end it agrees {}.", joined(result.remedy, condition, " and "));
  for (const CompilerSwitch& change : result.remedy) {
    if (is_decomposition(change) && change.value == "True")
      finding.summary += fmt::format(" The decomposition of {} is not PyTorch's own.", change.name);
    const char* key = is_decomposition(change) ? "decomposition" : "option";
    const std::optional<std::string> others = text(finding.evidence, key);
    finding.evidence[key] = (others ? *others + ", " : "") + (change.kind == SwitchKind::mode ? "mode" : change.name);
  }
  finding.fix = joined(result.remedy, instruction, ", and ") + ".";
  if (std::ranges::any_of(result.remedy, is_decomposition))
    finding.fix += " Then empty Inductor's cache, which does not notice the change" + std::string(kCacheFolder);
  if (result.remedy.begin()->name == kGraphCache) {
    finding.summary += " So the cache has a graph that the code would not give now.";
    finding.fix = "empty Inductor's cache" + std::string(kCacheFolder);
  }
}

}  // namespace

Finding stage_finding(const StageResult& result) {
  Finding finding = confirmed_at(result.seen, Cause::compile_stage, result.run);
  finding.summary = stage_sentences(result);
  if (const auto span = text(finding.evidence, "span"); span && span->find(',') != std::string::npos)
    finding.summary += " It may be in any module of the span, since the compiler has fused them.";
  finding.evidence["stage"] = std::string(result.stage.id);
  if (!result.exact && !blames_environment(result.seen))
    finding.evidence["shows_as"] = std::string(id_of(result.seen.cause));
  if (!result.follows_last_good) finding.evidence["status"] = std::string("suspected");
  if (!result.remedy.empty()) {
    add_remedy(result, finding);
  } else {
    const CompilerSwitch back = result.last_good
                                    ? CompilerSwitch{SwitchKind::backend, std::string(result.last_good->backend)}
                                    : CompilerSwitch{};
    finding.fix = (result.exact ? "for the uncompiled run's bits, " : "") + instruction(back) + ".";
  }
  return finding;
}

Finding random_numbers_finding(Side run, const Finding& seen) {
  Finding finding = confirmed_at(seen, Cause::rng_stream, run);
  finding.summary = subject(run) +
                    " draws other random numbers than its own uncompiled run, since Inductor has its own way to draw "
                    "them. That is no miscompilation, and it goes with fallback_random.";
  finding.evidence["option"] = std::string("fallback_random");
  finding.fix = instruction({SwitchKind::setting, "fallback_random", "True"}) + ".";
  return finding;
}

std::string describe(const std::set<CompilerSwitch>& switches) {
  std::set<CompilerSwitch> listed = switches;
  const auto is_decomposition = [](const CompilerSwitch& change) { return change.kind == SwitchKind::decomposition; };
  const auto decompositions = static_cast<size_t>(std::ranges::count_if(switches, is_decomposition));
  if (decompositions <= kMostListed) return joined(listed, condition, ", ");
  std::erase_if(listed, is_decomposition);
  return fmt::format("{}{}without {} decompositions", joined(listed, condition, ", "), listed.empty() ? "" : ", ",
                     decompositions);
}

}  // namespace traindiff::experiments
