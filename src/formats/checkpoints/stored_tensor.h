// A tensor in a checkpoint: where its values lie, and how to read any box of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fingerprint/fingerprint.h"
#include "formats/checkpoints/file.h"

namespace traindiff::checkpoints {

struct Box {
  Shape offset;
  Shape shape;
};

// One shard.
struct Piece {
  Box box;
  Shape strides;              // in elements
  std::vector<Extent> bytes;  // one after the other, from its first element on
  bool big_endian = false;
};

struct StoredTensor {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  std::vector<Piece> pieces;
  bool kept_transposed = false;  // it is known to be a linear layer's matrix with its inputs first
};

// In one piece; row-major if there are no strides. Refuses `file` unless the bytes hold all of it.
StoredTensor plain_tensor(const File& file, DType dtype, const Shape& shape, std::vector<Extent> bytes,
                          Shape strides = {});

// Refuses `file` for a shape that no file could hold.
int64_t checked_count(const File& file, const Shape& shape);

// Views of the same bytes.
StoredTensor without_unit_axes(StoredTensor tensor);
StoredTensor with_axes_reversed(StoredTensor tensor);
// They have one type, and one shape but for that axis.
StoredTensor concatenated(const std::vector<StoredTensor>& parts, size_t axis);

// Boxes of at most a million elements that cover `shape`. `square` ones are quick to read in either layout.
std::vector<Box> tiles_of(const Shape& shape, bool square);
bool is_row_major(const StoredTensor& tensor);

// Row-major, in the tensor's own type.
void read_box(const StoredTensor& tensor, const Box& box, std::vector<char>& out);

}  // namespace traindiff::checkpoints
