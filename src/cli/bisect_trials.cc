#include "cli/bisect_trials.h"

#include <fmt/core.h>

#include <fstream>

#include "align/job.h"
#include "cli/console.h"
#include "cli/record_settings.h"
#include "cli/repeated_runs.h"
#include "cli/temporary_folder.h"
#include "diagnose/diff.h"
#include "diagnose/endings.h"
#include "report/verdict.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

void write_plan(const fs::path& path, const std::vector<Change>& plan) {
  std::ofstream file(path, std::ios::binary);
  for (const auto& [kind, name, value] : plan) file << kind << '\0' << name << '\0' << value << '\0';
  if (!file.flush()) throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

void read_results(const fs::path& folder, Observed& observed) {
  std::ifstream file(folder / "variables", std::ios::binary);
  for (std::string entry; std::getline(file, entry, '\0');) {
    if (const size_t equals = entry.find('='); equals != std::string::npos)
      observed.variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  for (const char* feature : {"amp", "compile", "shuffle", "workers"}) {
    if (fs::exists(folder / (std::string("uses-") + feature))) observed.features.insert(feature);
  }
}

}  // namespace

Observed Trials::run(const std::string& command, const char* flag, const std::string& label,
                     const std::vector<Change>& plan) {
  tell(fmt::format("run {}", ++count_), label);
  // Variables can hold secrets, so they never go into the folder that the user may keep.
  const TemporaryFolder private_folder;
  write_plan(private_folder.path() / "plan", plan);
  Arguments flags = options_.pins;
  flags.given["--steps"] = flags.given["--stop-after"] = std::to_string(options_.steps);
  Variables settings = parse_settings(flags);
  settings["TRAINDIFF_EXPERIMENT"] = private_folder.path();
  Observed observed{record_quietly(command, flag, options_.folder / fmt::format("{}-{}", count_, flag + 2), settings,
                                   options_.steps)};
  read_results(private_folder.path(), observed);
  std::vector<Job> jobs = open_jobs(observed.recording);
  Run& first = jobs.front().runs().front();
  first.drain();
  observed.environment = first.environment().at();
  return observed;
}

Report Trials::compare(const Observed& a, const Observed& b) const {
  Report report = diff(a.recording, b.recording, {});
  tell("against the reference", verdict_name(report.verdict));
  return report;
}

std::optional<Report> Trials::check_repetition(const std::string& command, const char* flag, const Observed& first) {
  const Observed second = run(command, flag, "the reference again");
  second_variables_ = second.variables;
  Report report = compare(first, second);
  repeats_exactly_ = report.verdict == Verdict::identical;
  if (repeats_exactly_ || (report.verdict == Verdict::rounding && !options_.exact)) return std::nullopt;
  if (report.verdict == Verdict::inconclusive) return report;
  const Finding seen = diff(first.recording, second.recording, {.exact = true}).findings.front();
  Finding why = reason(fmt::format("The reference does not repeat, so no experiment would prove anything. Two runs of "
                                   "it differ in {} at step {}. {}",
                                   seen.cause, seen.step.value_or(0), seen.summary),
                       options_.pins.has("--pin")
                           ? "look for what depends on time, on files or on a seed that the script takes from them."
                           : "add --pin, which seeds every generator and turns on deterministic modes.");
  return Report{.verdict = Verdict::inconclusive, .notes = {why}, .coverage = report.coverage};
}

bool Trials::choose_target(Report& first) {
  seeks_bits_ = first.verdict == Verdict::rounding && repeats_exactly_;
  if (first.verdict == Verdict::rounding && !repeats_exactly_) {
    first.notes.push_back(reason("Two runs of the reference differ by rounding too, so there is nothing to bisect.",
                                 "add --pin, to look for the cause of other bits."));
  }
  return seeks_bits_ || first.verdict == Verdict::diverged;
}

bool Trials::shows_target(const Report& report) const {
  if (report.verdict == Verdict::inconclusive)
    throw InputError(
        fmt::format("run {} can't be compared with the reference. {}", count_, report.notes.front().summary));
  return report.verdict == Verdict::diverged || (seeks_bits_ && report.verdict == Verdict::rounding);
}

Finding Trials::parting(const Observed& a, const Observed& b) const {
  return diff(a.recording, b.recording, {.exact = true}).findings.at(0);
}

Report Trials::conclude(Report report, std::vector<Finding> results) const {
  const auto is_guess = [](const Finding& finding) { return finding.cause.starts_with("env."); };
  std::erase_if(report.findings, is_guess);
  std::erase_if(report.notes, is_guess);
  const bool is_harmless = seeks_bits_ && !options_.exact;
  std::vector<Finding>& list = is_harmless ? report.notes : report.findings;
  list.insert(list.begin(), results.begin(), results.end());
  report.verdict = is_harmless ? Verdict::rounding : Verdict::diverged;
  if (is_harmless) report.findings.clear();
  return report;
}

}  // namespace traindiff
