#include "cli/installation.h"

#include <fmt/core.h>

#include "cli/process.h"
#include "trace/reader.h"

namespace traindiff {
namespace {

namespace fs = std::filesystem;

fs::path program_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

}  // namespace

fs::path shared_folder(std::string_view name) {
  fs::path folder = program_folder().parent_path() / "share" / "traindiff" / name;
  if (!fs::is_directory(folder)) {
    throw InputError(fmt::format(
        "{} is missing. Install traindiff again, and link to the program instead of copying it.", folder.string()));
  }
  return folder;
}

std::string own_python() {
  for (const char* name : {"python", "python3"}) {
    if (std::string beside = program_folder() / name; check_program(beside) == 0) return beside;
  }
  return "python3";
}

}  // namespace traindiff
