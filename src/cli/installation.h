// The files that were installed with this program.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace traindiff {

// share/traindiff/`name`, beside the real program's bin/. Throws InputError if it is missing.
std::filesystem::path shared_folder(std::string_view name);

// The Python of this program's environment. After `pip install --user` there is none beside it, so PATH decides.
std::string own_python();

}  // namespace traindiff
