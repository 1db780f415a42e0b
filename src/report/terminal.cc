#include "report/terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <vector>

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

// "rank 2", "ranks 0, 2-3"
std::string rank_list(std::vector<int64_t> ranks) {
  std::ranges::sort(ranks);
  std::string out = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] <= ranks[last] + 1) ++last;
    out += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (ranks[last] != ranks[first]) out += fmt::format("-{}", ranks[last]);
  }
  return out;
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
  if (open) line += ": too little could be compared";
  if (!report.findings.empty()) line += " " + moment(report.findings.front());
  return line + '\n';
}

// "layers.2.weight and 8 more, in run b, on ranks 2-3, at step 1, in update"
std::string place(const Finding& finding, bool with_moment, bool with_ranks, bool colour) {
  std::string out;
  const auto add = [&out](const std::string& part) { out += (out.empty() ? "" : ", ") + part; };
  if (const auto& where = finding.where) {
    out = painted(where->empty() ? "the root module" : printable(*where), kBold, colour);
    if (finding.count > 1) out += fmt::format(" and {} more", with_commas(finding.count - 1));
  } else if (finding.count > 1) {
    add("in " + counted(finding.count, "place"));
  }
  if (finding.run != Side::both) add(finding.run == Side::a ? "in run a" : "in run b");
  if (with_ranks && !finding.ranks.empty()) add("on " + rank_list(finding.ranks));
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

std::string coverage_line(const Coverage& coverage) {
  const int64_t unpaired = coverage.only_a + coverage.only_b;
  std::string line = fmt::format("compared {} of {} in {}", with_commas(coverage.compared),
                                 counted(coverage.compared + unpaired, "tensor"), counted(coverage.steps, "step"));
  if (unpaired == 0) return line;
  return fmt::format("{} ({} only in a, {} only in b)", line, with_commas(coverage.only_a),
                     with_commas(coverage.only_b));
}

}  // namespace

std::string to_terminal(const Report& report, bool colour) {
  const bool several = report.coverage.processes > 1;
  std::string out = headline(report, colour);
  if (report.verdict == Verdict::rounding) out += wrapped(meaning_of_rounding(report.coverage), kIndent);
  for (const Finding& finding : report.findings) {
    const bool elsewhen = moment(finding) != moment(report.findings.front());
    out +=
        paragraph(painted(printable(finding.cause), kRed, colour), place(finding, elsewhen, several, colour), finding);
  }
  for (const Finding& note : report.notes) {
    const std::string title = painted("note: " + printable(note.cause), kYellow, colour);
    out += paragraph(title, place(note, note.step.has_value(), several, colour), note);
  }
  if (report.verdict != Verdict::error) out += '\n' + painted(coverage_line(report.coverage), kDim, colour) + '\n';
  return out;
}

}  // namespace traindiff
