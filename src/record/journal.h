// A process's second file, for what must be on disk before a call blocks, and what happens outside any step.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <vector>

#include "record/termination.h"
#include "trace/event.h"
#include "trace/writer.h"

namespace traindiff {

// It stays small by moving on to a new file that has only the newest events. Not thread-safe.
class Journal {
 public:
  // The file is created by the first write.
  explicit Journal(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void describe(Header header);
  // A few lasting events are never dropped.
  void write(std::vector<Event> events, bool lasting);
  // Without `keep`, it has nothing to say, and is removed.
  void close(const Closing& closing, bool keep);

 private:
  struct Output {
    Output(const std::filesystem::path& folder, const Header& header);
    FileSink sink;
    Writer writer;
    TerminationGuard guard;
  };
  void begin_file();

  std::filesystem::path folder_;
  Header header_;
  int64_t generation_ = 0;
  std::vector<Event> lasting_;
  std::deque<Event> newest_;
  size_t written_ = 0;  // events, since the file began
  std::unique_ptr<Output> output_;
};

}  // namespace traindiff
