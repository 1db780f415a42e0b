#include "diagnose/environment/conflicts.h"
#include "report/environment_parts.h"
#include "report/json_values.h"

namespace traindiff {
namespace {

Json detail_json(const Attributes& fact, std::string_view key) {
  const auto found = fact.find(key);
  return found == fact.end() ? Json() : value_json(found->second);
}

Json section_json(const Environment& environment, std::string_view section) {
  Json values = Json::object();
  for (const auto& [key, fact] : environment.section(section)) values[key] = detail_json(fact, "@value");
  return values;
}

Json libraries_json(const Environment& environment) {
  Json list = Json::array();
  for (const auto* entry : ordered_libraries(environment)) {
    const Attributes& fact = entry->second;
    list.push_back({{"path", entry->first},
                    {"name", detail_json(fact, "@name")},
                    {"version", detail_json(fact, "@version")},
                    {"build_id", value_of(fact)},
                    {"order", detail_json(fact, "@order")},
                    {"import", import_chain(fact)}});
  }
  return list;
}

Json conflicts_json(const Environment& environment) {
  Json list = Json::array();
  for (const auto& [kind, summary, paths] : conflicts_in(environment))
    list.push_back({{"kind", kind}, {"summary", summary}, {"paths", paths}});
  return list;
}

Json differences_json(const ProcessEnvironments& a, const ProcessEnvironments& b) {
  Json list = Json::array();
  for (const auto& [difference, ranks] : rank_differences(a, b)) {
    list.push_back({{"kind", difference.kind()},
                    {"name", difference.name},
                    {"a", difference.a ? Json(*difference.a) : Json()},
                    {"b", difference.b ? Json(*difference.b) : Json()},
                    {"ranks", ranks},
                    {"summary", account(difference)}});
  }
  return list;
}

}  // namespace

std::string environment_to_json(const ProcessEnvironments& processes) {
  const Environment environment = processes.front().log.at();
  Json changes = Json::array();
  for (const auto* change : later_changes(processes.front().log))
    changes.push_back({{"step", change->step}, {"name", change->key}, {"value", detail_json(change->fact, "@value")}});
  return dumped({{"schema", kSchema},
                 {"hardware", section_json(environment, "hardware")},
                 {"source", section_json(environment, "source")},
                 {"packages", section_json(environment, "package")},
                 {"libraries", libraries_json(environment)},
                 {"served_by", servers(environment)},
                 {"settings", section_json(environment, "setting")},
                 {"variables", section_json(environment, "variable")},
                 {"changes", changes},
                 {"conflicts", conflicts_json(environment)},
                 {"differences", differences_json({processes.front()}, processes)}});
}

std::string environments_to_json(const ProcessEnvironments& a, const ProcessEnvironments& b) {
  return dumped(
      {{"schema", kSchema},
       {"differences", differences_json(a, b)},
       {"conflicts", {{"a", conflicts_json(a.front().log.at())}, {"b", conflicts_json(b.front().log.at())}}}});
}

}  // namespace traindiff
