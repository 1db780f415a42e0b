// Fits a formula's numbers to a history of updates, by least squares.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "diagnose/optimizer/history.h"
#include "diagnose/optimizer/settings.h"

namespace traindiff::optimizer {

// A formula over the steps of a history.
struct Course {
  Formula formula;
  std::vector<double> schedule;  // for each step, a factor on formula.lr
  bool free_schedule = false;    // the factors are fitted too, one by one

  Formula at(size_t step) const;
};

// The root mean square of the errors, in units of the noise, with the state simulated from the first update's on.
double misfit(const Course& course, const History& history);
bool explains(const Course& course, const History& history);

// The best values of the `free` settings near those of `start`.
Course fit(Course start, const History& history, std::span<const Setting* const> free);

}  // namespace traindiff::optimizer
