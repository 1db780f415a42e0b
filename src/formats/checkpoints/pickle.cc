// The opcodes are those of protocols 2 to 5, as Python's pickletools lists them.
#include "formats/checkpoints/pickle.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "trace/reader.h"

namespace traindiff::checkpoints {
namespace {

using Type = Node::Type;

constexpr size_t kMostOperations = size_t{1} << 25U;
constexpr size_t kMostNodes = size_t{1} << 22U;
constexpr int64_t kLongestKey = 1 << 12;

class Machine {
 public:
  Machine(Cursor& cursor, std::deque<Node>& nodes) : cursor_(cursor), nodes_(nodes) {}

  const Node* run() {
    for (size_t count = 0; count < kMostOperations && nodes_.size() < kMostNodes; ++count) {
      const auto opcode = cursor_.little_endian<uint8_t>();
      if (opcode == '.') return pop();
      if (!make_value(opcode) && !make_container(opcode) && !make_call(opcode) && !move(opcode))
        cursor_.file().refuse(
            fmt::format("its pickle has the opcode {:#x} at byte {}", opcode, cursor_.position() - 1));
    }
    throw InputError(fmt::format("{} has a pickle over the limit of {} objects or {} operations.",
                                 cursor_.file().name(), kMostNodes, kMostOperations));
  }

 private:
  Node& push(Type type) {
    stack_.push_back(&nodes_.emplace_back());
    stack_.back()->type = type;
    return *stack_.back();
  }

  Node* top() {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back()))
      cursor_.file().refuse("its pickle takes more than it has");
    return stack_.back();
  }

  Node* pop() {
    Node* node = top();
    stack_.pop_back();
    return node;
  }

  std::vector<Node*> pop_last(size_t count) {
    std::vector<Node*> nodes(count);
    while (count > 0) nodes[--count] = pop();
    return nodes;
  }

  std::vector<Node*> pop_marked() {
    if (marks_.empty()) cursor_.file().refuse("its pickle lacks a mark");
    std::vector<Node*> nodes = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return nodes;
  }

  std::string take_line() {
    const size_t end = cursor_.peek(kLongestKey).find('\n');
    if (end == std::string_view::npos) cursor_.file().refuse_as_cut();
    return std::string(cursor_.take(end + 1).substr(0, end));
  }

  void push_string(Type type, int64_t size) {
    Node& node = push(type);
    if (type == Type::text && size >= 0 && size <= kLongestKey) node.text = cursor_.peek(size);
    node.bytes = cursor_.skip(size);
  }

  void push_long(int64_t size) {
    if (size < 1 || size > 8) {
      push(size == 0 ? Type::integer : Type::other);
      cursor_.skip(size);
      return;
    }
    const std::string_view bytes = cursor_.take(size);
    int64_t value = static_cast<signed char>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    push(Type::integer).integer = value;
  }

  void push_integer(int64_t value) { push(Type::integer).integer = value; }

  void push_list(std::vector<Node*> items) { push(Type::list).items = std::move(items); }

  void extend(const std::vector<Node*>& items, bool are_entries) {
    Node* target = top();
    if (are_entries && items.size() % 2 != 0) cursor_.file().refuse("its pickle has a key with no value");
    target->has_keys |= are_entries;
    target->items.insert(target->items.end(), items.begin(), items.end());
  }

  void push_call(const Node* callee, const Node* arguments) {
    Node& call = push(Type::call);
    call.callee = callee;
    call.arguments = arguments;
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) cursor_.file().refuse("its pickle refers to an object that it doesn't have");
    stack_.push_back(found->second);
  }

  void remember(uint32_t key) {
    if (memo_.size() >= kMostNodes) cursor_.file().refuse("its pickle has more names than objects");
    memo_[key] = top();
  }

  // clang-format off
  bool make_value(uint8_t opcode) {
    switch (opcode) {
      case 'N': push(Type::other); break;
      case 'G': push(Type::other); cursor_.skip(8); break;
      case 0x88: push_integer(1); break;
      case 0x89: push_integer(0); break;
      case 'K': push_integer(cursor_.little_endian<uint8_t>()); break;
      case 'M': push_integer(cursor_.little_endian<uint16_t>()); break;
      case 'J': push_integer(cursor_.little_endian<int32_t>()); break;
      case 0x8A: push_long(cursor_.little_endian<uint8_t>()); break;
      case 0x8B: push_long(cursor_.little_endian<int32_t>()); break;
      case 0x8C: push_string(Type::text, cursor_.little_endian<uint8_t>()); break;
      case 'X': push_string(Type::text, cursor_.little_endian<uint32_t>()); break;
      case 0x8D: push_string(Type::text, cursor_.little_endian<int64_t>()); break;
      case 'C': push_string(Type::bytes, cursor_.little_endian<uint8_t>()); break;
      case 'B': push_string(Type::bytes, cursor_.little_endian<uint32_t>()); break;
      case 0x8E: case 0x96: push_string(Type::bytes, cursor_.little_endian<int64_t>()); break;
      // Python 2's strings are both.
      case 'U': push_string(Type::text, cursor_.little_endian<uint8_t>()); break;
      case 'T': push_string(Type::text, cursor_.little_endian<int32_t>()); break;
      default: return false;
    }
    return true;
  }

  bool make_container(uint8_t opcode) {
    switch (opcode) {
      case ')': case ']': case 0x8F: push(Type::list); break;
      case '}': push(Type::dict).has_keys = true; break;
      case 0x85: case 0x86: case 0x87: push_list(pop_last(opcode - 0x84)); break;
      case 't': case 'l': case 0x91: push_list(pop_marked()); break;
      case 'a': extend(pop_last(1), false); break;
      case 'e': case 0x90: extend(pop_marked(), false); break;
      case 's': extend(pop_last(2), true); break;
      case 'u': extend(pop_marked(), true); break;
      default: return false;
    }
    return true;
  }

  bool move(uint8_t opcode) {
    switch (opcode) {
      case 0x80: cursor_.skip(1); break;
      case 0x95: cursor_.skip(8); break;
      case 0x98: break;
      case '(': marks_.push_back(stack_.size()); break;
      case '0': pop(); break;
      case '1': pop_marked(); break;
      case '2': stack_.push_back(top()); break;
      case 'q': remember(cursor_.little_endian<uint8_t>()); break;
      case 'r': remember(cursor_.little_endian<uint32_t>()); break;
      case 0x94: remember(static_cast<uint32_t>(memo_.size())); break;
      case 'h': recall(cursor_.little_endian<uint8_t>()); break;
      case 'j': recall(cursor_.little_endian<uint32_t>()); break;
      default: return false;
    }
    return true;
  }
  // clang-format on

  bool make_call(uint8_t opcode) {
    if (opcode == 'c') {
      const std::string module = take_line();
      const std::string name = take_line();
      push(Type::global).text = module + "." + name;
    } else if (opcode == 0x93) {
      const std::vector<Node*> names = pop_last(2);
      // The same two can be joined again and again, and only the end of a name is used.
      push(Type::global).text = fmt::format("{:.100}.{:.100}", names[0]->text, names[1]->text);
    } else if (opcode == 'R' || opcode == 0x81 || opcode == 0x92) {
      const std::vector<Node*> parts = pop_last(opcode == 0x92 ? 3 : 2);
      push_call(parts[0], parts[1]);
    } else if (opcode == 'b') {
      const Node* state = pop();
      top()->state = state;
    } else if (opcode == 'Q') {
      std::vector<Node*> id = pop_last(1);
      push(Type::persistent).items = std::move(id);
    } else {
      return false;
    }
    return true;
  }

  Cursor& cursor_;
  std::deque<Node>& nodes_;
  std::vector<Node*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint32_t, Node*> memo_;
};

const Node& nothing() {
  static const Node node;
  return node;
}

const Node* value_of(const Node& dict, std::string_view name) {
  for (size_t i = 0; dict.has_keys && i + 1 < dict.items.size(); i += 2) {
    if (dict.items[i]->text == name) return dict.items[i + 1];
  }
  return nullptr;
}

}  // namespace

const Node& Node::item(size_t index) const { return index < items.size() ? *items[index] : nothing(); }

const Node& Node::field(std::string_view name) const {
  const Node* found = value_of(*this, name);
  // A class with slots has a pair of dicts.
  for (const Node* holder : {state, state != nullptr ? &state->item(1) : nullptr}) {
    if (found == nullptr && holder != nullptr) found = value_of(*holder, name);
  }
  return found != nullptr ? *found : nothing();
}

std::string_view Node::name() const {
  const Node& global = callee != nullptr ? *callee : *this;
  return global.type == Type::global ? std::string_view(global.text).substr(global.text.rfind('.') + 1) : "";
}

std::vector<int64_t> Node::integers() const {
  std::vector<int64_t> values;
  for (const Node* each : (type == Type::call ? argument(0) : *this).items)
    values.push_back(each->type == Type::integer ? each->integer : -1);
  return values;
}

Pickle::Pickle(Cursor& cursor) : root_(Machine(cursor, nodes_).run()) {}

}  // namespace traindiff::checkpoints
