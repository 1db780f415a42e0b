#include "cli/overview.h"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "cli/console.h"
#include "cli/kept_values.h"
#include "cli/selected_steps.h"
#include "cli/table.h"
#include "report/text.h"
#include "trace/step_summary.h"

namespace traindiff {
namespace {

// Enough to see a curve's shape, on about one screen.
constexpr size_t kMaxRows = 40;
// Of models, and of runs of detailed steps.
constexpr size_t kMaxListed = 10;

struct StepLine {
  int64_t index = 0;
  std::optional<double> loss;
  std::optional<double> learning_rate;
  std::optional<double> gradient_norm;
  bool complete = false;

  bool finite() const { return std::isfinite(loss.value_or(0)) && std::isfinite(gradient_norm.value_or(0)); }
};

// Evenly spaced steps of a run of unknown length, its last, and the first that is not finite.
class ThinnedSteps {
 public:
  void add(const StepLine& line) {
    if (seen_++ % stride_ == 0) kept_.push_back(line);
    if (kept_.size() > kMaxRows) {
      for (size_t i = 0; 2 * i < kept_.size(); ++i) kept_[i] = kept_[2 * i];
      kept_.resize((kept_.size() + 1) / 2);
      stride_ *= 2;
    }
    if (!line.finite() && !first_nonfinite_) first_nonfinite_ = line;
    last_ = line;
  }

  std::map<int64_t, StepLine> lines() const {
    std::map<int64_t, StepLine> lines;
    for (const StepLine& line : kept_) lines[line.index] = line;
    for (const auto& line : {first_nonfinite_, last_}) {
      if (line) lines[line->index] = *line;
    }
    return lines;
  }
  int64_t seen() const { return seen_; }
  int64_t stride() const { return stride_; }

 private:
  std::vector<StepLine> kept_;
  std::optional<StepLine> first_nonfinite_;
  std::optional<StepLine> last_;
  int64_t seen_ = 0;
  int64_t stride_ = 1;
};

struct Contents {
  ThinnedSteps steps;
  int64_t end = 0;  // one past the last step
  int64_t tensors = 0;
  int64_t calls = 0;
  std::vector<StepRange> detailed;  // one more than is listed, to know that there are more
  std::vector<Row> models;
  int64_t model_count = 0;
  std::vector<int64_t> model_starts;  // distinct steps
};

void add_model(Contents& contents, int64_t step, const Event& event) {
  ++contents.model_count;
  if (contents.models.size() == kMaxListed) return;
  const auto parameters = event.attributes.find("@parameters");
  const auto* count = parameters == event.attributes.end() ? nullptr : std::get_if<int64_t>(&parameters->second);
  contents.models.push_back({fmt::format("step {}", step), text(event.attributes, "@class").value_or(""), event.name,
                             count ? counted(*count, "parameter") : ""});
  if (contents.model_starts.empty() || contents.model_starts.back() != step) contents.model_starts.push_back(step);
}

Contents read_contents(Reader& reader, const StepRange& range) {
  Contents contents;
  while (const std::optional<Step> step = next_in(reader, range)) {
    contents.steps.add({step->index, step_loss(*step), learning_rate(*step), gradient_norm(*step), step->complete});
    contents.end = step->index + 1;
    if (step->detailed && !contents.detailed.empty() && contents.detailed.back().end == step->index) {
      ++contents.detailed.back().end;
    } else if (step->detailed && contents.detailed.size() <= kMaxListed) {
      contents.detailed.push_back({step->index, step->index + 1});
    }
    for (const Event& event : step->events) {
      contents.tensors += event.tensor ? 1 : 0;
      contents.calls += event.kind == Kind::call ? 1 : 0;
      if (event.kind == Kind::model) add_model(contents, step->index, event);
    }
  }
  // How the process ended is only known at the end of its file.
  while (reader.next()) {
  }
  return contents;
}

std::string ending(const Reader& reader) {
  if (const auto& damage = reader.damage()) return fmt::format("damaged: {}; all before it is good", *damage);
  const auto& closing = reader.closing();
  if (!closing) return "not closed: still running, or killed";
  const std::string detail = closing->detail.empty() ? "" : fmt::format(" ({})", closing->detail);
  switch (closing->reason) {
    case Closing::Reason::finished:
      return "finished" + detail;
    case Closing::Reason::stopped:
      return "stopped by --stop-after" + detail;
    case Closing::Reason::interrupted:
      return "interrupted" + detail;
    case Closing::Reason::exception:
      return "ended by an exception" + detail;
    case Closing::Reason::recorder_failed:
      break;
  }
  return "the recorder failed" + detail;
}

std::string range_list(const std::vector<StepRange>& ranges) {
  std::string out;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (i == kMaxListed) return out + " and more";
    out += fmt::format("{}{}", i == 0 ? "" : ", ", ranges[i].start);
    if (ranges[i].end - ranges[i].start > 1) out += fmt::format("-{}", ranges[i].end - 1);
  }
  return out.empty() ? "none" : out;
}

std::string process_section(const std::filesystem::path& file, const Reader& reader, const Contents& contents) {
  const Header& header = reader.header();
  std::vector<Row> rows;
  for (const auto& [key, value] : header.attributes) {
    if (std::string shown = to_string(value); !shown.empty()) rows.push_back({key, std::move(shown)});
  }
  rows.push_back({"holds", fmt::format("{}, {}, {}", counted(contents.steps.seen(), "step"),
                                       counted(contents.tensors, "tensor"), counted(contents.calls, "module call"))});
  rows.push_back({"detailed steps", range_list(contents.detailed)});
  rows.push_back({"end", ending(reader)});
  return fmt::format("\nrank {} of {}, in {}\n{}", header.rank, header.world_size, printable(file.filename().string()),
                     aligned(rows));
}

std::string model_section(const Recording& recording, const Contents& contents) {
  if (contents.models.empty()) return "";
  std::string out = "\nnew models\n" + aligned(contents.models);
  const int64_t unlisted = contents.model_count - std::ssize(contents.models);
  if (unlisted > 0) out += fmt::format("  and {} more\n", with_commas(unlisted));

  const std::vector<int64_t>& starts = contents.model_starts;
  if (starts.size() < 2) return out;
  std::error_code ignored;
  const bool has_range = !std::filesystem::exists(recording.name, ignored);
  const std::string run = has_range ? recording.name.substr(0, recording.name.rfind('@')) : recording.name;
  const auto select = [&](int64_t start, int64_t end) {
    return fmt::format("{}@{}:{}", run, recording.steps.start + start, recording.steps.start + end);
  };
  const int64_t second_end = starts.size() > 2 ? starts[2] : contents.end;
  return fmt::format("{}  To compare the first two: {}\n", out,
                     shell_line({"traindiff", "diff", select(starts[0], starts[1]), select(starts[1], second_end)}));
}

std::string step_section(const ThinnedSteps& steps) {
  if (steps.seen() == 0) return "";
  const auto cell = [](const std::optional<double>& value) { return value ? brief(*value) : "-"; };
  std::vector<Row> rows = {{"step", "loss", "learning rate", "gradient norm"}};
  for (const auto& [index, line] : steps.lines()) {
    rows.push_back({std::to_string(index), cell(line.loss), cell(line.learning_rate), cell(line.gradient_norm),
                    line.complete ? "" : "(incomplete)"});
  }
  const std::string thinned = fmt::format(" (one in {}; RUN@START:END shows a part)", with_commas(steps.stride()));
  return fmt::format("\nsteps{}\n{}", steps.stride() == 1 ? "" : thinned, aligned(rows));
}

}  // namespace

std::string overview(const Recording& recording) {
  const std::string name = printable(recording.name);
  if (recording.files.empty()) return name + ": nothing was recorded\n";
  const size_t count = recording.files.size();
  std::string out = fmt::format("{}: {} {}\n", name, count, count == 1 ? "process" : "processes");
  std::string first_process;
  for (const auto& file : recording.files) {
    Reader reader(file);
    const Contents contents = read_contents(reader, recording.steps);
    out += process_section(file, reader, contents);
    if (file == recording.files.front())
      first_process = model_section(recording, contents) + step_section(contents.steps);
  }
  out += kept_section(recording);
  if (count > 1) out += "\nWhat follows is from the first process. For another, give its file as RUN.\n";
  return out + first_process;
}

}  // namespace traindiff
