// Python's pickles, read as data. A call is a node that says what would be called: nothing is imported or run.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoints/file.h"

namespace traindiff::checkpoints {

struct Node {
  enum class Type : uint8_t { other, integer, text, bytes, list, dict, global, call, persistent };
  Type type = Type::other;
  int64_t integer = 0;  // also a boolean
  std::string text;     // a global's "module.name"; a string, unless it is long
  Extent bytes;         // of a string or of bytes
  // A list's or a tuple's; a dict's keys and values in turn; a persistent id.
  std::vector<Node*> items;
  // Of a call. What is put into its result, such as an OrderedDict's entries, is in `items`.
  const Node* callee = nullptr;
  const Node* arguments = nullptr;
  const Node* state = nullptr;
  bool has_keys = false;

  // These give an empty node for what is not there.
  const Node& item(size_t index) const;
  const Node& argument(size_t index) const { return arguments != nullptr ? arguments->item(index) : item(SIZE_MAX); }
  // A dict's value, or an object's attribute.
  const Node& field(std::string_view name) const;
  // The last part of the name of a global, or of what a call calls.
  std::string_view name() const;
  // Of a tuple of integers, or a torch.Size.
  std::vector<int64_t> integers() const;
};

class Pickle {
 public:
  // Reads up to its end, which need not be the file's. Throws InputError.
  explicit Pickle(Cursor& cursor);

  const Node& root() const { return *root_; }
  const std::deque<Node>& nodes() const { return nodes_; }

 private:
  std::deque<Node> nodes_;
  const Node* root_ = nullptr;
};

}  // namespace traindiff::checkpoints
