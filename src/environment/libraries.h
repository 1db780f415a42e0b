// The native libraries that this process has loaded, from the dynamic linker's own list.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace traindiff::environment {

struct Library {
  std::string path;      // with links resolved
  std::string name;      // the same for every copy and version: "libgomp"
  std::string version;   // from the file's name; may be empty
  std::string build_id;  // the linker's, or else "code-" and a hash of its code
  bool preloaded = false;
  // Another library brings its own copy of this one, and that was passed over because this one was loaded first.
  std::string shadows;
  std::string wanted_by;
  std::vector<std::string_view> roles;   // such as "BLAS": it defines that role's functions
  std::vector<std::string_view> serves;  // those of them for which a lookup by any library finds this one first
};

// In the order in which they were loaded. Loads nothing, and changes no symbol's scope.
std::vector<Library> loaded_libraries();

// Changes whenever a library is loaded or unloaded. It takes about a microsecond.
uint64_t library_changes();

// "libgomp" and "1.0.0" for "libgomp-a34b3233.so.1.0.0".
std::pair<std::string, std::string> name_and_version(std::string_view file_name);

}  // namespace traindiff::environment
