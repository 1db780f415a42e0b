// One reader for each format. Each adds to the checkpoint, and throws InputError.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "formats/checkpoints/checkpoint.h"

namespace traindiff::checkpoints {

bool is_safetensors(std::string_view start);
void read_safetensors(const Extent& bytes, Checkpoint& checkpoint);

bool is_mindspore(std::string_view start);
void read_mindspore(const Extent& bytes, Checkpoint& checkpoint);

inline constexpr std::string_view kNumpyMagic = "\x93NUMPY";
void read_npy(const Extent& bytes, const std::string& name, Checkpoint& checkpoint);

// PyTorch's, or NumPy's .npz.
void read_zip(const Extent& bytes, Checkpoint& checkpoint);

// Paddle's, PyTorch's from before 1.6, or any that holds NumPy's arrays.
void read_pickle(const Extent& bytes, Checkpoint& checkpoint);

inline constexpr std::string_view kDistributedIndex = ".metadata";
void read_distributed(const std::filesystem::path& folder, Checkpoint& checkpoint);

// A file that an index names. Throws InputError if the name leads out of the folder.
std::shared_ptr<const File> file_beside(const File& index, const std::string& name);

}  // namespace traindiff::checkpoints
