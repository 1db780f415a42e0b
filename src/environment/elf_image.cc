#include "environment/elf_image.h"

#include <fmt/format.h>
#include <link.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <span>

namespace traindiff::environment {
namespace {

// Reading a library's code brings it into memory, and some have a gigabyte of it.
constexpr size_t kHashedCodeBytes = size_t{1} << 20;

using Segment = ElfW(Phdr);

template <typename T>
const T* at_address(uintptr_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::string build_id_in(uintptr_t start, const Segment& notes) {
  const size_t alignment = notes.p_align == 8 ? 8 : 4;
  const auto aligned = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= notes.p_memsz;) {
    const auto& note = *at_address<ElfW(Nhdr)>(start + at);
    const size_t content = at + aligned(sizeof note + note.n_namesz);
    if (content + note.n_descsz > notes.p_memsz) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
        std::memcmp(at_address<char>(start + at + sizeof note), "GNU", 4) == 0) {
      return fmt::format("{:02x}", fmt::join(std::span(at_address<uint8_t>(start + content), note.n_descsz), ""));
    }
    at = content + aligned(note.n_descsz);
  }
  return "";
}

void read_dynamic(uintptr_t base, const Segment& segment, ElfImage& image) {
  const auto* entries = at_address<ElfW(Dyn)>(base + segment.p_vaddr);
  uintptr_t strings = 0;
  for (const auto* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
  }
  if (strings == 0) return;
  if (strings < base) strings += base;  // glibc relocates it, and musl does not
  for (const auto* entry = entries; entry->d_tag != DT_NULL; ++entry) {
    const char* text = at_address<char>(strings + entry->d_un.d_val);
    if (entry->d_tag == DT_SONAME) image.soname = text;
    if (entry->d_tag == DT_NEEDED) image.needed.emplace_back(text);
    if (entry->d_tag == DT_RUNPATH || (entry->d_tag == DT_RPATH && image.search_path.empty())) image.search_path = text;
  }
}

ElfImage read_image(const dl_phdr_info& info) {
  ElfImage image{.path = info.dlpi_name, .begin = UINTPTR_MAX};
  const std::span segments(info.dlpi_phdr, info.dlpi_phnum);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    image.begin = std::min<uintptr_t>(image.begin, info.dlpi_addr + segment.p_vaddr);
    image.end = std::max<uintptr_t>(image.end, info.dlpi_addr + segment.p_vaddr + segment.p_memsz);
  }
  // A tool that patches a library can leave a header that points at nothing.
  const auto is_mapped = [&](const Segment& part) {
    return std::ranges::any_of(segments, [&](const Segment& load) {
      return load.p_type == PT_LOAD && (load.p_flags & PF_R) != 0 && load.p_vaddr <= part.p_vaddr &&
             part.p_vaddr + part.p_memsz <= load.p_vaddr + load.p_memsz;
    });
  };
  for (const Segment& segment : segments) {
    if (segment.p_type == PT_NOTE && image.build_id.empty() && is_mapped(segment))
      image.build_id = build_id_in(info.dlpi_addr + segment.p_vaddr, segment);
    if (segment.p_type == PT_DYNAMIC && is_mapped(segment)) read_dynamic(info.dlpi_addr, segment, image);
  }
  if (!image.build_id.empty()) return image;
  uint64_t hash = 0;
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
    hash = XXH64(at_address<char>(info.dlpi_addr + segment.p_vaddr),
                 std::min<size_t>(segment.p_filesz, kHashedCodeBytes), hash + segment.p_filesz);
  }
  image.build_id = fmt::format("code-{:016x}", hash);
  return image;
}

}  // namespace

std::vector<ElfImage> mapped_images() {
  struct Walk {
    std::vector<ElfImage> images;
    std::exception_ptr failure;  // none may pass through the linker, which holds a lock
  } walk;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        Walk& walk = *static_cast<Walk*>(data);
        try {
          if (std::strchr(info->dlpi_name, '/') != nullptr) walk.images.push_back(read_image(*info));
        } catch (...) {
          walk.failure = std::current_exception();
        }
        return walk.failure ? 1 : 0;
      },
      &walk);
  if (walk.failure) std::rethrow_exception(walk.failure);
  return std::move(walk.images);
}

}  // namespace traindiff::environment
