#include "trace/environment_log.h"

#include <algorithm>
#include <utility>

namespace traindiff {
namespace {

// A script that flips a setting at every step would otherwise fill the memory of whoever reads it.
constexpr size_t kMostChanges = 100'000;

}  // namespace

const Facts& Environment::section(std::string_view name) const {
  static const Facts none;
  const auto found = sections.find(name);
  return found == sections.end() ? none : found->second;
}

std::string Environment::value(std::string_view section_name, std::string_view key) const {
  const Facts& facts = section(section_name);
  const auto found = facts.find(key);
  return found == facts.end() ? "" : value_of(found->second);
}

std::string value_of(const Attributes& fact) {
  const auto found = fact.find("@value");
  return found == fact.end() ? "" : to_string(found->second);
}

void EnvironmentLog::take_from(Step& step) {
  const auto is_fact = [](const Event& event) { return event.kind == Kind::environment; };
  if (std::ranges::none_of(step.events, is_fact)) return;
  if (std::exchange(is_shared_, false)) changes_ = std::make_shared<std::vector<Change>>(*changes_);
  for (Event& event : step.events) {
    if (is_fact(event) && changes_->size() < kMostChanges)
      changes_->push_back({step.index, std::move(event.name), std::move(event.slot), std::move(event.attributes)});
  }
  std::erase_if(step.events, is_fact);
}

void EnvironmentLog::share_with(EnvironmentLog& other) {
  if (*changes_ != *other.changes_) return;
  changes_ = other.changes_;
  is_shared_ = other.is_shared_ = true;
}

Environment EnvironmentLog::at(int64_t step) const {
  Environment environment;
  for (const Change& change : *changes_) {
    if (change.step > step) break;
    Facts& facts = environment.sections[change.section];
    if (change.fact.contains("@value")) {
      facts.insert_or_assign(change.key, change.fact);
    } else {
      facts.erase(change.key);
    }
  }
  return environment;
}

}  // namespace traindiff
