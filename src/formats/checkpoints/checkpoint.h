// A checkpoint of any framework, as named tensors. docs/checkpoints.md says what is read.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/checkpoints/stored_tensor.h"

namespace traindiff::checkpoints {

struct Checkpoint {
  std::string name;
  std::vector<StoredTensor> tensors;
  std::vector<std::string> unread;  // tensors of a type or a layout that is not known

  // Refuses `file` past the limit.
  void add(const File& file, std::string name, StoredTensor tensor);
};

// By content. It reads nothing from a pipe.
bool is_checkpoint(const std::filesystem::path& path);

// Reads only the index. Throws InputError.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace traindiff::checkpoints
