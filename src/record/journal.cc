#include "record/journal.h"

#include <unistd.h>

#include <utility>

#include "trace/file_names.h"

namespace traindiff {
namespace {

constexpr size_t kNewestEvents = 1024;
constexpr size_t kLastingEvents = 64;
// At about 200 bytes each.
constexpr size_t kEventsInFile = 4096;

}  // namespace

Journal::Output::Output(const std::filesystem::path& folder, const Header& header)
    : sink(folder, header.rank, kJournalExtension), writer(sink, header), guard(sink.descriptor()) {}

void Journal::describe(Header header) {
  const bool moves = output_ && (header.rank != header_.rank || header.world_size != header_.world_size);
  header_ = std::move(header);
  if (moves) begin_file();
}

// The old file goes only once the new one is whole, and a reader that finds both takes the old.
void Journal::begin_file() {
  Header header = header_;
  header.attributes["generation"] = generation_++;
  auto next = std::make_unique<Output>(folder_, header);
  Step kept{.events = lasting_};
  kept.events.insert(kept.events.end(), newest_.begin(), newest_.end());
  if (!kept.events.empty()) next->writer.write(kept);
  if (output_) unlink(output_->sink.path().c_str());
  output_ = std::move(next);
  written_ = 0;
}

void Journal::write(std::vector<Event> events, bool lasting) {
  if (!output_ || written_ >= kEventsInFile) begin_file();
  Step part{.events = std::move(events)};
  output_->writer.write(part);
  written_ += part.events.size();
  for (Event& event : part.events) {
    if (lasting && lasting_.size() < kLastingEvents) {
      lasting_.push_back(std::move(event));
    } else {
      newest_.push_back(std::move(event));
    }
    if (newest_.size() > kNewestEvents) newest_.pop_front();
  }
}

void Journal::close(const Closing& closing, bool keep) {
  const auto output = std::move(output_);
  if (output && keep) output->writer.close(closing);
  if (output && !keep) unlink(output->sink.path().c_str());
}

}  // namespace traindiff
