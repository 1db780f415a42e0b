// A zip file's members, through minizip. It may lie inside another file.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "formats/checkpoints/file.h"

namespace traindiff::checkpoints {

class Zip {
 public:
  // Throws InputError, as does member().
  explicit Zip(Extent bytes);
  ~Zip();
  Zip(const Zip&) = delete;
  Zip& operator=(const Zip&) = delete;

  // In the file's order.
  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& name) const { return members_.contains(name); }
  // One that is packed is unpacked to a temporary file.
  Extent member(const std::string& name);

 private:
  struct Stream;
  struct Member {
    uint64_t place = 0;  // in the directory
    uint64_t number = 0;
    Extent bytes;  // once it has been asked for
  };
  void list();
  Extent unpack(int64_t size);

  std::unique_ptr<Stream> stream_;
  std::vector<std::string> names_;
  std::map<std::string, Member> members_;
  std::shared_ptr<File> scratch_;
};

}  // namespace traindiff::checkpoints
