// What an ELF object says about itself, read from where it is mapped.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace traindiff::environment {

struct ElfImage {
  std::string path;  // as the linker has it
  uintptr_t begin = 0;
  uintptr_t end = 0;
  std::string build_id;
  std::string soname;
  std::vector<std::string> needed;
  std::string search_path;  // its RUNPATH or RPATH
};

// Of the shared objects that have a file, in load order.
std::vector<ElfImage> mapped_images();

}  // namespace traindiff::environment
