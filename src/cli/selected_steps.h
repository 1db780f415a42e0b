// Reading RUN@START:END.
#pragma once

#include <optional>

#include "trace/reader.h"
#include "trace/recording.h"

namespace traindiff {

// The next step within `range`, counted again from its start.
inline std::optional<Step> next_in(Reader& reader, const StepRange& range) {
  while (std::optional<Step> step = reader.next()) {
    if (step->index >= range.end) break;
    if (step->index < range.start) continue;
    step->index -= range.start;
    return step;
  }
  return std::nullopt;
}

}  // namespace traindiff
