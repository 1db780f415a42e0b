#include "diagnose/health/rerun.h"

#include <fmt/format.h>

#include <filesystem>

#include "trace/shell_word.h"

namespace traindiff::health {

std::string rerun_command(const std::string& run, const Header& header, int64_t step, const std::string& options) {
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::exists(run, ignored) ? run : run.substr(0, run.rfind('@'));
  if (!std::filesystem::is_directory(folder, ignored)) folder = folder.parent_path();
  folder = (folder / "").lexically_normal().parent_path();
  if (folder.empty() || folder.filename().string().starts_with('.')) folder = "run";
  std::string line =
      fmt::format("traindiff record -o {} --steps {}:{} --stop-after {}",
                  shell_word(fmt::format("{}-step{}{}", folder.string(), step, options.empty() ? "" : "-op")), step,
                  step + 1, step + 1);
  if (const auto pins = text(header.attributes, "pins"))
    line += fmt::format(" --pin {} --seed {}", shell_word(*pins),
                        shell_word(text(header.attributes, "seed").value_or("0")));
  return fmt::format("{}{} -- {}", line, options.empty() ? "" : " " + options,
                     text(header.attributes, "command").value_or("COMMAND"));
}

}  // namespace traindiff::health
