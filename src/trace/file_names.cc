#include "trace/file_names.h"

#include <fmt/core.h>

#include <fstream>
#include <random>

#include "trace/frame.h"

namespace traindiff {
namespace {

constexpr std::string_view kPrefix = "rank";
constexpr size_t kNonceDigits = 16;

bool is_generated(std::string_view stem) {
  if (!stem.starts_with(kPrefix)) return false;
  const size_t dash = stem.find_first_not_of("0123456789", kPrefix.size());
  if (dash == std::string_view::npos || dash == kPrefix.size() || stem[dash] != '-') return false;
  const std::string_view nonce = stem.substr(dash + 1);
  return nonce.size() == kNonceDigits && nonce.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

uint64_t fresh_nonce() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string process_file_name(int64_t rank, uint64_t nonce, std::string_view extension) {
  return fmt::format("{}{}-{:0{}x}{}", kPrefix, rank, nonce, kNonceDigits, extension);
}

bool is_journal_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return path.extension() == kJournalExtension && is_generated(path.stem().string()) &&
         std::filesystem::is_regular_file(path, ignored);
}

bool is_process_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (path.extension() != kStepsExtension || !std::filesystem::is_regular_file(path, ignored)) return false;
  if (is_generated(path.stem().string())) return true;
  std::string start(kPreambleBytes, '\0');
  return std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)) && starts_like_recording(start);
}

}  // namespace traindiff
