#include "formats/logs/troubles.h"

#include <algorithm>

#include "formats/logs/numbers.h"

namespace traindiff::logs {
namespace {

constexpr size_t kMostTroubles = 2000;
constexpr size_t kLongestMessage = 1000;
constexpr size_t kLongestTraceback = 6000;
constexpr int64_t kLinesOfTraceback = 2000;
// NCCL's reason comes a few lines after the exception.
constexpr int64_t kLinesAfter = 4;

bool has(std::string_view line, std::string_view part) { return line.find(part) != std::string_view::npos; }

bool is_name_character(char each) { return is_letter(each) || is_digit(each) || each == '_' || each == '.'; }

// Messages from below Python, which have no traceback.
bool is_native_failure(std::string_view line) {
  for (const std::string_view part :
       {"Watchdog caught", "NCCL WARN", "NCCL error", "Segmentation fault", "Killed", "Out of memory", "OOM",
        "CUDA error", "CUDA out of memory", "(core dumped)", "CANCELLED AT", "Bus error", "terminate called"}) {
    if (has(line, part)) return true;
  }
  return false;
}

std::optional<int64_t> rank_in(std::string_view line) {
  for (const std::string_view mark : {"[rank", "[Rank ", "[default"}) {
    const size_t at = line.find(mark);
    const auto rank =
        at == std::string_view::npos ? std::nullopt : leading_number(line.substr(at + mark.size()), Commas::end_it);
    if (rank && rank->is_whole()) return static_cast<int64_t>(rank->value);
  }
  return std::nullopt;
}

}  // namespace

// Where "package.SomeError: message" starts.
std::optional<size_t> TroubleFinder::exception_in(std::string_view line) const {
  if (open_tracebacks_ > 0 && line.size() > margin_ && is_letter(line[margin_])) {
    const std::string_view rest = line.substr(margin_);
    const std::string_view name = rest.substr(0, rest.find(':'));
    const size_t own_name = name.rfind('.') + 1;
    if (std::ranges::all_of(name, is_name_character) && own_name < name.size() && name[own_name] < 'a') return margin_;
  }
  for (const std::string_view ending : {"Error: ", "Exception: "}) {
    const size_t end = line.find(ending);
    if (end == std::string_view::npos) continue;
    size_t start = end;
    while (start > 0 && is_name_character(line[start - 1])) --start;
    const std::string_view before = trimmed(line.substr(0, start));
    if (start < end && (start == 0 || before.ends_with(':') || before.ends_with(']'))) return start;
  }
  return std::nullopt;
}

std::vector<Trouble> TroubleFinder::take(int64_t last_line, size_t rows) {
  for (Trouble& trouble : found_)
    trouble.is_last = trouble.rows_before == rows && last_line <= trouble.line + kLinesAfter;
  return std::move(found_);
}

void TroubleFinder::add(std::string_view line, int64_t number, size_t rows_before) {
  line = line.substr(0, kLongestMessage);
  if (number > traceback_line_ + kLinesOfTraceback) open_tracebacks_ = 0;
  if (const size_t at = line.find("Traceback (most recent call last)"); at != std::string_view::npos) {
    if (open_tracebacks_++ == 0) traceback_.clear();
    traceback_line_ = number;
    margin_ = at;
    return;
  }
  if (!found_.empty() && number <= found_.back().line + kLinesAfter &&
      found_.back().context.size() < 2 * kLongestTraceback) {
    found_.back().context.append(line).push_back('\n');
    found_.back().was_handled |= has(line, "During handling of the above") || has(line, "The above exception was the");
  }
  const std::optional<size_t> exception = exception_in(line);
  if (!exception && (open_tracebacks_ > 0 && line.substr(std::min(margin_, line.size())).starts_with(' '))) {
    traceback_.append(line).push_back('\n');
    if (traceback_.size() > 2 * kLongestTraceback) traceback_.erase(0, kLongestTraceback);
    return;
  }
  if (!exception && !is_native_failure(line)) return;
  // The first ones name the cause, and the last ones say how it ended.
  if (found_.size() == kMostTroubles)
    found_.erase(found_.begin() + kMostTroubles / 4, found_.end() - kMostTroubles / 4);
  const bool was_raised = exception && open_tracebacks_ > 0;
  found_.push_back(
      {.message = std::string(trimmed(line.substr(exception.value_or(0)))),
       .context =
           was_raised ? traceback_.substr(traceback_.size() - std::min(traceback_.size(), kLongestTraceback)) : "",
       .line = number,
       .is_exception = exception.has_value(),
       .was_raised = was_raised,
       .rank = rank_in(line),
       .rows_before = rows_before});
  open_tracebacks_ -= was_raised ? 1 : 0;
}

}  // namespace traindiff::logs
