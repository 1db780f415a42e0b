#include "environment/variables.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "trace/split.h"

namespace traindiff::environment {
namespace {

constexpr auto kTextVariables = std::to_array<std::string_view>({"ACCELERATE_MIXED_PRECISION",
                                                                 "ATEN_CPU_CAPABILITY",
                                                                 "CUBLAS_WORKSPACE_CONFIG",
                                                                 "CUDA_MODULE_LOADING",
                                                                 "DNNL_DEFAULT_FPMATH_MODE",
                                                                 "DNNL_MAX_CPU_ISA",
                                                                 "GLIBC_TUNABLES",
                                                                 "GLOO_SOCKET_IFNAME",
                                                                 "KMP_AFFINITY",
                                                                 "LD_LIBRARY_PATH",
                                                                 "LD_PRELOAD",
                                                                 "MKL_CBWR",
                                                                 "MKL_ENABLE_INSTRUCTIONS",
                                                                 "MKL_THREADING_LAYER",
                                                                 "MS_ASCEND_CHECK_OVERFLOW_MODE",
                                                                 "NCCL_ALGO",
                                                                 "NCCL_PROTO",
                                                                 "NCCL_SOCKET_IFNAME",
                                                                 "NPY_DISABLE_CPU_FEATURES",
                                                                 "OMP_NUM_THREADS",
                                                                 "OMP_PROC_BIND",
                                                                 "OMP_SCHEDULE",
                                                                 "ONEDNN_DEFAULT_FPMATH_MODE",
                                                                 "ONEDNN_MAX_CPU_ISA",
                                                                 "OPENBLAS_CORETYPE",
                                                                 "PYTHONHASHSEED",
                                                                 "PYTORCH_ALLOC_CONF",
                                                                 "PYTORCH_CUDA_ALLOC_CONF",
                                                                 "TRITON_F32_DEFAULT"});

constexpr auto kFamilies = std::to_array<std::string_view>(
    {"ACLNN_",   "ASCEND_", "ATEN_",        "BLIS_",          "CUBLAS", "CUDA_", "CUDNN_",  "DNNL_",
     "FLAGS_",   "GLOO_",   "GOMP_",        "HCCL_",          "KMP_",   "LCCL_", "MIOPEN_", "MKL_",
     "MS_",      "NCCL_",   "NUMEXPR_",     "NVIDIA_TF32_",   "NVTE_",  "OMP_",  "ONEDNN_", "OPENBLAS_",
     "PYTORCH_", "TORCH_",  "TORCHDYNAMO_", "TORCHINDUCTOR_", "TRITON_"});

// These say who or where a process is, and differ between any two.
constexpr auto kIdentityWords =
    std::to_array<std::string_view>({"ADDR", "DEVICES", "DIR", "FILE", "HOME", "HOST", "ID", "IP", "PATH", "PORT",
                                     "RANK", "REGISTERED", "ROLE", "SELECTED"});

constexpr auto kSecretParts = std::to_array<std::string_view>(
    {"AUTH", "BEARER", "CERT", "COOKIE", "CRED", "KEY", "PASS", "PRIVATE", "SECRET", "SESSION", "SIGNATURE", "TOKEN"});
constexpr auto kSecretWords = std::to_array<std::string_view>({"DSN", "OTP", "PAT", "PIN", "PW", "PWD", "SK"});

constexpr auto kTokenStarts = std::to_array<std::string_view>(
    {"AIza", "AKIA", "ASIA", "eyJ", "gho_", "ghp_", "ghs_", "github_pat_", "glpat-", "hf_", "sk-", "xox"});
// A token's random part is at least this long, and a word or a version seldom is.
constexpr size_t kShortestToken = 16;
constexpr size_t kShortestSecret = 6;
constexpr size_t kLongestNumber = 10;
constexpr size_t kLongestValue = 4096;

std::string upper(std::string text) {
  for (char& each : text) each = static_cast<char>(std::toupper(static_cast<unsigned char>(each)));
  return text;
}

bool has_word(const std::string& name, const auto& words) {
  return std::ranges::any_of(split(upper(name), "_-."),
                             [&](const std::string& word) { return std::ranges::count(words, word) > 0; });
}

bool is_secret_name(const std::string& name) {
  const std::string capitals = upper(name);
  const auto is_in = [&](std::string_view part) { return capitals.find(part) != std::string::npos; };
  return name != "PWD" && (std::ranges::any_of(kSecretParts, is_in) || has_word(name, kSecretWords));
}

bool is_switch_or_number(const std::string& value) {
  const auto switches = {"TRUE", "FALSE", "ON", "OFF", "YES", "NO"};
  return std::ranges::count(switches, upper(value)) > 0 ||
         (value.size() <= kLongestNumber && value.find_first_not_of("0123456789.-") == std::string::npos);
}

bool looks_like_token(const std::string& word) {
  const auto starts = [&](std::string_view start) { return word.starts_with(start); };
  if (word.size() >= kShortestToken && std::ranges::any_of(kTokenStarts, starts)) return true;
  return std::ranges::any_of(split(word, "_-."), [](const std::string& part) {
    return part.size() >= kShortestToken && part.find_first_of("0123456789") != std::string::npos;
  });
}

std::string without_secrets(std::string value, const VariableValues& all) {
  // An address can hold a password or a signature, and so can `name=value`.
  const auto names_secret = [](const std::string& part) {
    return part.find('=') != std::string::npos && is_secret_name(part.substr(0, part.find('=')));
  };
  if (value.size() > kLongestValue || value.find("://") != std::string::npos || value.find('@') != std::string::npos ||
      std::ranges::any_of(split(value, ":;,&? "), names_secret))
    return std::string(kMasked);
  const auto mask = [&](const std::string& secret) {
    for (size_t at = 0; (at = value.find(secret, at)) != std::string::npos; at += kMasked.size())
      value.replace(at, secret.size(), kMasked);
  };
  for (const std::string& word : split(value, "/:;,= ")) {
    if (looks_like_token(word)) mask(word);
  }
  for (const auto& [name, secret] : all) {
    if (secret.size() >= kShortestSecret && value.find(secret) != std::string::npos && is_secret_name(name))
      mask(secret);
  }
  return value;
}

}  // namespace

VariableValues all_variables() {
  VariableValues all;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos)
      all.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return all;
}

VariableValues recordable(const VariableValues& all) {
  VariableValues kept;
  for (const auto& [name, value] : all) {
    const auto is_of = [&name = name](std::string_view family) { return name.starts_with(family); };
    if (std::ranges::count(kTextVariables, name) > 0) {
      kept.emplace(name, without_secrets(value, all));
    } else if (std::ranges::any_of(kFamilies, is_of) && !has_word(name, kIdentityWords) && !is_secret_name(name)) {
      kept.emplace(name, is_switch_or_number(value) ? without_secrets(value, all) : std::string(kMasked));
    }
  }
  return kept;
}

std::string shown_value(const std::string& name, const VariableValues& all) {
  return is_secret_name(name) ? std::string(kMasked) : without_secrets(all.at(name), all);
}

}  // namespace traindiff::environment
