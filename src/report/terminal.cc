#include "report/terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "diagnose/wording.h"
#include "report/text.h"

namespace traindiff {
namespace {

// ECMA-48 graphic renditions.
constexpr std::string_view kBold = "1";
constexpr std::string_view kDim = "2";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kYellow = "1;33";

constexpr size_t kIndent = 2;

std::string painted(std::string_view text, std::string_view rendition, bool colour) {
  return colour ? fmt::format("\x1b[{}m{}\x1b[0m", rendition, text) : std::string(text);
}

// "at step 0, in backward"
std::string moment(const Finding& finding) {
  if (!finding.step) return fmt::format("in {}", phase_name(finding.phase));
  return fmt::format("at step {}, in {}", *finding.step, phase_name(finding.phase));
}

std::string headline(const Report& report, bool colour) {
  const int code = exit_code(report.verdict);
  const bool open = report.verdict == Verdict::inconclusive;
  const std::string_view failure = open ? kYellow : kRed;
  std::string line = painted(verdict_name(report.verdict), code == 0 ? kGreen : failure, colour);
  if (report.verdict == Verdict::identical) line += ": all that was compared has the same bits";
  if (report.verdict == Verdict::rounding) line += ": the runs differ by no more than rounding explains";
  if (report.verdict == Verdict::healthy) line += ": it shows none of the faults that need no reference";
  if (open) line += report.one_run ? ": too little could be checked" : ": too little could be compared";
  if (!report.findings.empty()) line += " " + moment(report.findings.front());
  return line + '\n';
}

// "layers.2.weight and 8 more, in run b, on ranks 2-3, at step 1, in update"
std::string place(const Finding& finding, bool with_moment, const Report& report, bool colour) {
  std::string out;
  const auto add = [&out](const std::string& part) { out += (out.empty() ? "" : ", ") + part; };
  if (const auto& where = finding.where) {
    out = painted(where->empty() ? "the root module" : printable(*where), kBold, colour);
    if (finding.count > 1) out += fmt::format(" and {} more", with_commas(finding.count - 1));
  } else if (finding.count > 1) {
    add("in " + counted(finding.count, "place"));
  }
  if (finding.run != Side::both && !report.one_run) add(finding.run == Side::a ? "in run a" : "in run b");
  if (report.coverage.processes > 1 && !finding.ranks.empty()) add("on " + rank_list(finding.ranks));
  if (with_moment) add(moment(finding));
  return out;
}

std::string evidence_list(const Attributes& evidence) {
  std::string out;
  for (const auto& [key, value] : evidence) {
    // Two settings that differ in their seventh digit must not look equal.
    const bool looks_like_another = std::ranges::any_of(evidence, [&shown = value](const auto& other) {
      return other.second != shown && brief(other.second) == brief(shown);
    });
    out += fmt::format("{}{}={}", out.empty() ? "" : ", ", key, looks_like_another ? to_string(value) : brief(value));
  }
  return out;
}

std::string paragraph(const std::string& title, const std::string& location, const Finding& finding) {
  std::string out = fmt::format("\n{}{}{}\n", title, location.empty() ? "" : "  ", location);
  out += wrapped(finding.summary, kIndent);
  if (!finding.evidence.empty()) out += wrapped("evidence: " + evidence_list(finding.evidence), kIndent);
  if (!finding.fix.empty()) out += wrapped("fix: " + finding.fix, kIndent);
  return out;
}

// What the verdict `rounding` does and does not promise.
std::string meaning_of_rounding(const Coverage& coverage) {
  if (!coverage.judged_steps) return "No step's tensors could be judged.";
  const auto [first, last] = *coverage.judged_steps;
  const std::string steps = first == last ? fmt::format("step {}", first) : fmt::format("steps {}-{}", first, last);
  std::string out = coverage.resolution
                        ? fmt::format(
                              "That means no fault larger than {:.2g} of a tensor's size in {}. A smaller one "
                              "would look like rounding.",
                              *coverage.resolution, steps)
                        : fmt::format("That means no fault was seen in {}.", steps);
  return out;
}

std::string coverage_line(const Report& report) {
  const Coverage& coverage = report.coverage;
  if (report.one_run) {
    return fmt::format("checked {} in {}, on {}", counted(coverage.compared, "tensor"), counted(coverage.steps, "step"),
                       counted(coverage.processes, "rank"));
  }
  const int64_t unpaired = coverage.only_a + coverage.only_b;
  std::string line = fmt::format("compared {} of {} in {}", with_commas(coverage.compared),
                                 counted(coverage.compared + unpaired, "tensor"), counted(coverage.steps, "step"));
  if (unpaired == 0) return line;
  return fmt::format("{} ({} only in a, {} only in b)", line, with_commas(coverage.only_a),
                     with_commas(coverage.only_b));
}

// "most memory on a rank: host 310 MiB in a and 1.2 GiB in b"
std::string memory_line(const Report& report) {
  std::array<Memory, 2> most{};
  for (const MemoryUse& use : report.memory) most.at(use.run == Side::b ? 1 : 0).raise_to(use.most);
  std::string line;
  for (const auto& [field, place] : {std::pair(&Memory::host, "host"), std::pair(&Memory::device_peak, "device")}) {
    const auto size = [&, &field = field](const Memory& memory) {
      return memory.*field > 0 ? bytes_text(memory.*field) : "unknown";
    };
    if (most[0].*field + most[1].*field == 0) continue;
    line += fmt::format("{} {} {}", line.empty() ? "" : ";", place, size(most[0]));
    if (!report.one_run) line += fmt::format(" in a and {} in b", size(most[1]));
  }
  return line.empty() ? "" : fmt::format("most memory{}:{}\n", report.coverage.processes > 1 ? " on a rank" : "", line);
}

}  // namespace

std::string to_terminal(const Report& report, bool colour) {
  std::string out = headline(report, colour);
  if (report.verdict == Verdict::rounding) out += wrapped(meaning_of_rounding(report.coverage), kIndent);
  for (const Finding& finding : report.findings) {
    const bool elsewhen = moment(finding) != moment(report.findings.front());
    out +=
        paragraph(painted(printable(finding.cause), kRed, colour), place(finding, elsewhen, report, colour), finding);
  }
  for (const Finding& note : report.notes) {
    const std::string title = painted("note: " + printable(note.cause), kYellow, colour);
    out += paragraph(title, place(note, note.step.has_value(), report, colour), note);
  }
  if (report.verdict != Verdict::error)
    out += '\n' + painted(memory_line(report) + coverage_line(report), kDim, colour) + '\n';
  return out;
}

}  // namespace traindiff
