// Finds the formula that a history of updates follows.
#pragma once

#include <optional>
#include <vector>

#include "diagnose/optimizer/fit.h"
#include "trace/event.h"

namespace traindiff::optimizer {

// Each family with its usual settings or the group's, at the given learning rates.
std::vector<Course> first_guesses(const Attributes& group, const std::vector<double>& rates);

// The explanation that takes the fewest changes to one of the guesses; among equals, to the earliest.
std::optional<Course> identify(const History& history, const std::vector<Course>& guesses);

// `course` with every setting of `other` that it can take and still explain the history. What then differs must.
Course reconcile(Course course, const History& history, const Course& other);

}  // namespace traindiff::optimizer
