#include "cli/console.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "report/text.h"
#include "trace/shell_word.h"

namespace traindiff {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void tell(std::string_view severity, std::string_view message) {
  std::fputs(fmt::format("traindiff: {}: {}\n", severity, printable(message)).c_str(), stderr);
}

bool wants_colour() { return isatty(STDOUT_FILENO) && variable("NO_COLOR").empty() && variable("TERM") != "dumb"; }

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return printable(line);
}

}  // namespace traindiff
