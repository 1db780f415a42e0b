#include "report/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace traindiff {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;
// Many parsers read every number as a double, which would change a larger integer, such as a hash or a seed.
constexpr int64_t kLargestExactInteger = int64_t{1} << 53U;

Json real_json(double real) {
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real > 0 ? "Inf" : "-Inf";
  return real;
}

Json value_json(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* real = std::get_if<double>(&value)) return real_json(*real);
  const auto* integer = std::get_if<int64_t>(&value);
  if (integer && -kLargestExactInteger <= *integer && *integer <= kLargestExactInteger) return *integer;
  return to_string(value);
}

Json findings_json(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    Json evidence = Json::object();
    for (const auto& [key, value] : finding.evidence) evidence[key] = value_json(value);
    list.push_back({{"cause", finding.cause},
                    {"step", finding.step ? Json(*finding.step) : Json()},
                    {"phase", phase_name(finding.phase)},
                    {"where", finding.where ? Json(*finding.where) : Json()},
                    {"count", finding.count},
                    {"run", side_name(finding.run)},
                    {"ranks", finding.ranks.empty() ? Json() : Json(finding.ranks)},
                    {"summary", finding.summary},
                    {"evidence", evidence},
                    {"fix", finding.fix}});
  }
  return list;
}

Json coverage_json(const Coverage& coverage) {
  const auto& judged = coverage.judged_steps;
  return {{"compared", coverage.compared},
          {"only_a", coverage.only_a},
          {"only_b", coverage.only_b},
          {"judged_steps", judged ? Json::array({judged->first, judged->second}) : Json()},
          {"resolution", coverage.resolution ? real_json(*coverage.resolution) : Json()}};
}

}  // namespace

std::string to_json(const Report& report) {
  const Json json = {{"schema", kSchema},
                     {"verdict", verdict_name(report.verdict)},
                     {"findings", findings_json(report.findings)},
                     {"notes", findings_json(report.notes)},
                     {"coverage", coverage_json(report.coverage)}};
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

}  // namespace traindiff
