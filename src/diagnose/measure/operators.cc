#include "diagnose/measure/operators.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <string_view>

namespace traindiff {
namespace {

// They only move data.
constexpr std::string_view kReshaping =
    " _FromTorchTensor _ToTorchTensor View UnsafeView ReshapeAlias T Transpose Permute Expand Clone Squeeze Unsqueeze "
    "Alias AsStrided CopySlices Cat Stack Split SplitWithSizes UnsafeSplit Unbind Slice Select Copy ";

// TorchDynamo traces these as other operators: parts of their names, and the products that `matmul` chooses among.
constexpr auto kDecomposed = std::to_array<std::string_view>(
    {"Dropout", "Upsample", "BatchNorm", "shrink", "Margin", "Rnn", "Lstm", "Gru", "Fft", "CopySlices"});
constexpr std::string_view kProducts = " Mm Bmm Mv Dot ";

// More than this is another implementation, and the list says nothing.
constexpr size_t kMostListed = 6;

}  // namespace

std::vector<std::string> operators_only_in(const Call& call, const Call& other) {
  std::vector<std::string> names;
  const bool is_one_traced = call.compiled() != other.compiled();
  const auto is_used = [&](std::string_view part) {
    return (call.operators + other.operators).find(part) != std::string::npos;
  };
  if (other.operators.empty() || (is_one_traced && std::ranges::any_of(kDecomposed, is_used))) return names;
  std::istringstream words(call.operators);
  for (std::string name; words >> name;) {
    const std::string word = " " + name + " ";
    if (is_one_traced && kProducts.find(word) != std::string_view::npos) continue;
    if (other.operators.find(word) == std::string::npos && kReshaping.find(word) == std::string_view::npos)
      names.push_back(name);
  }
  return names;
}

std::string operators_text(const CallPair& call) {
  std::vector<std::string> parts;
  for (const bool in_b : {false, true}) {
    const std::vector<std::string> names =
        in_b ? operators_only_in(*call.b, *call.a) : operators_only_in(*call.a, *call.b);
    if (names.size() > kMostListed || call.opaque()) return "";
    if (!names.empty())
      parts.push_back(
          fmt::format("{} {} uses {}", parts.empty() ? "Only" : "only", in_b ? "b" : "a", fmt::join(names, ", ")));
  }
  return parts.empty() ? "" : fmt::format(" {}.", fmt::join(parts, "; "));
}

std::string loss_operators(const Event& loss) { return " " + text(loss.attributes, "@operators").value_or("") + " "; }

bool casts(const Call& call) { return call.operators.find(" ToCopy ") != std::string::npos; }

}  // namespace traindiff
