#include <variant>

#include "diagnose/measure/one_run/hangs.h"
#include "diagnose/measure/one_run/process_endings.h"
#include "diagnose/rules/hang_finding.h"
#include "diagnose/rules/prelude.h"

namespace traindiff::rules::hang_collective {
namespace {

constexpr std::string_view kExplanation = R"(
Ranks disagree on a collective, or wait in one for a rank that doesn't come.

The finding says who waits for whom, with each call's kind, size and line. The usual reasons are a branch that only some
ranks take, and ranks with other numbers of batches. `diff` reports it too, if the wait could not have ended.

From a log it means that a collective timed out. Only a recording shows who waited for whom.
)";

void check_exit(const ProcessEndings& endings, Candidates& out) {
  for (const Hang& hang : endings.hangs) {
    const Waits* waits = std::get_if<Waits>(&hang.what);
    if (waits == nullptr || is_transfer(*waits->first->blocked)) continue;
    Finding finding = waits_finding(*hang.world, *waits);
    finding.summary += other_lines_text(waits->first_from_other_lines);
    if (!waits->all_have_come) {
      const bool has_left = !waits->absent.empty() && hang.proof == Proof::certain;
      finding.fix = has_left
                        ? "give all ranks the same number of batches, and keep collectives out of branches that "
                          "only some ranks take."
                        : "see what that rank waits for there, and keep collectives out of branches that only some "
                          "ranks take. If it is only slow, raise the timeout.";
    }
    offer_hang(endings, hang, std::move(finding), out);
  }
}

}  // namespace

Rule rule() { return hang_rule(Cause::hang_collective, kExplanation, check_exit); }

}  // namespace traindiff::rules::hang_collective
