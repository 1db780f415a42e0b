// Reads one process's file, a step at a time.
#pragma once

#include <filesystem>
#include <istream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "trace/event.h"

namespace traindiff {

// A fault of the user's input. what() names the file or flag, what was wrong, and what to do.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
  std::vector<std::string> excerpt;  // lines of the file, to be shown under it
};

class Reader {
 public:
  // Throws InputError if it is no recording, or one of a newer format.
  explicit Reader(const std::filesystem::path& file);
  Reader(std::unique_ptr<std::istream> stream, std::string name);
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) noexcept;
  ~Reader();

  const Header& header() const;

  // Nothing at the end of the good part. Fingerprints are checked: their sizes agree with their grids and shapes.
  std::optional<Step> next();

  // Both are known once next() has given nothing.
  const std::optional<Closing>& closing() const;
  const std::optional<std::string>& damage() const;  // what is wrong, and at which byte

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace traindiff
