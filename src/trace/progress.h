// Long work says here how far it is. Nothing is shown unless the program has set a viewer.
#pragma once

#include <cstdint>
#include <string_view>

namespace traindiff {

// `total` is 0 if it is not known.
using ProgressViewer = void (*)(std::string_view work, int64_t done, int64_t total);

inline ProgressViewer progress_viewer = nullptr;

inline void tell_progress(std::string_view work, int64_t done, int64_t total = 0) {
  if (progress_viewer != nullptr) progress_viewer(work, done, total);
}

}  // namespace traindiff
