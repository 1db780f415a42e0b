#include "formats/checkpoints/stored_tensor.h"

#include <gtest/gtest.h>

#include <cstring>
#include <fstream>
#include <numeric>
#include <random>

#include "trace/scratch_folder.h"

namespace traindiff::checkpoints {
namespace {

using StoredTensors = ScratchFolder;

// Each element's value is its place in the file, so what is read shows from where.
TEST_F(StoredTensors, AnyBoxOfAnyLayout) {
  std::vector<int32_t> places(20'000);
  std::iota(places.begin(), places.end(), 0);
  std::ofstream(root / "file").write(reinterpret_cast<const char*>(places.data()), std::ssize(places) * 4);
  const auto file = std::make_shared<const File>(root / "file");
  std::mt19937 random(2);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  std::vector<char> bytes;
  for (int trial = 0; trial < 500; ++trial) {
    Shape shape, strides;
    Box box;
    for (int64_t axis = below(4); axis-- > 0;) {
      shape.push_back(1 + below(12));
      strides.push_back(below(3) == 0 ? 1 : below(400));
      box.offset.push_back(below(shape.back()));
      box.shape.push_back(1 + below(shape.back() - box.offset.back()));
    }
    const int64_t cut = 4 * below(3000);
    const Extent all = whole(file);
    read_box(plain_tensor(*file, DType::int32, shape, {all.part(0, cut), all.part(cut, all.size - cut)}, strides), box,
             bytes);
    for (int64_t index = 0; index < element_count(box.shape); ++index) {
      int64_t expected = 0, rest = index;
      for (size_t axis = shape.size(); axis-- > 0; rest /= box.shape[axis])
        expected += (box.offset[axis] + rest % box.shape[axis]) * strides[axis];
      int32_t read = 0;
      std::memcpy(&read, &bytes.at(4 * index), 4);
      ASSERT_EQ(read, expected) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace traindiff::checkpoints
