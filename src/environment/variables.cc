#include "environment/variables.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "environment/secrets.h"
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

constexpr size_t kLongestNumber = 10;
constexpr size_t kLongestValue = 4096;

bool is_switch_or_number(const std::string& value) {
  const auto switches = {"TRUE", "FALSE", "ON", "OFF", "YES", "NO"};
  return std::ranges::count(switches, upper(value)) > 0 ||
         (value.size() <= kLongestNumber && value.find_first_not_of("0123456789.-") == std::string::npos);
}

bool is_identity(const std::string& name) {
  return std::ranges::any_of(split(name, "_"),
                             [](const std::string& word) { return std::ranges::count(kIdentityWords, word) > 0; });
}

std::string without_secrets(const std::string& value, const VariableValues& all) {
  if (value.size() < kShortestSecret && value.find('=') == std::string::npos) return value;
  if (value.size() > kLongestValue || value.find("://") != std::string::npos || value.find('@') != std::string::npos)
    return std::string(kMasked);
  return Scrubber(all, {}).scrubbed(value);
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
    } else if (std::ranges::any_of(kFamilies, is_of) && !is_identity(name) && !is_secret_name(name)) {
      kept.emplace(name, is_switch_or_number(value) ? without_secrets(value, all) : std::string(kMasked));
    }
  }
  return kept;
}

std::string shown_value(const std::string& name, const VariableValues& all) {
  return is_secret_name(name) ? std::string(kMasked) : without_secrets(all.at(name), all);
}

}  // namespace traindiff::environment
