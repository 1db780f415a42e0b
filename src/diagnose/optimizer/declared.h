// What an optimizer says about itself: the names under which settings and states are known.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "finding/cause.h"
#include "frameworks/formula.h"
#include "trace/event.h"

namespace traindiff::optimizer {

// A parameter's state: each entry's probes, or its one value.
using State = std::map<std::string, std::vector<double>, std::less<>>;

State read_state(const std::map<std::string_view, const Event*>& events);

// One for each probe, from the entries whose names are known.
std::vector<Moments> read_moments(const State& state, size_t probes);

std::string class_of(const Event& group);
// Tells a group from the others of its step.
std::string label_of(const Event& group);

// Nothing for a class with no known formula.
std::optional<Formula> declared_formula(const Event& group);

// A family's usual settings, overridden by those of the group that have a known name.
Formula suggested_formula(Family family, const Attributes& group);

// The cause for a setting that is known by this name to shape the update, whatever the optimizer.
std::optional<Cause> cause_of(std::string_view key);

// How a group spells a setting of another implementation's.
std::string key_in(const Attributes& group, const std::string& key);

// Whether a setting only picks an implementation, or belongs to a scheduler.
bool is_bookkeeping(std::string_view key);

}  // namespace traindiff::optimizer
