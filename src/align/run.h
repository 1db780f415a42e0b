// The chosen steps of one process, in order.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "trace/reader.h"
#include "trace/recording.h"

namespace traindiff {

class Run {
 public:
  Run(const std::filesystem::path& file, StepRange range) : reader_(file), range_(range) {}

  std::optional<Step> next();
  const Header& header() const { return reader_.header(); }

  // Reads on to the end of the range.
  void drain();

  // The rest is known once next() has given nothing.
  int64_t steps() const { return steps_; }  // in the range
  int64_t steps_in_file() const { return steps_in_file_; }
  // Whether the range was read whole: it ended before the file did, or the file was closed normally.
  bool whole() const;
  const Reader& reader() const { return reader_; }

 private:
  Reader reader_;
  StepRange range_;
  int64_t steps_ = 0;
  int64_t steps_in_file_ = 0;
  bool past_range_ = false;
  bool ended_ = false;
};

}  // namespace traindiff
