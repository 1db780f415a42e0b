// A checkpoint's tensors, each with its fingerprint.
#pragma once

#include <string_view>
#include <vector>

#include "diagnose/report.h"
#include "formats/checkpoints/checkpoint.h"

namespace traindiff::weights {

struct Surveyed {
  const checkpoints::StoredTensor* stored = nullptr;
  Fingerprint fingerprint;

  const std::string& name() const { return stored->name; }
};
using Survey = std::vector<Surveyed>;

// Reads all of it, a tile at a time.
Survey survey(const checkpoints::Checkpoint& checkpoint);

// Whether it is an optimizer's, a scheduler's or a generator's, and no part of the model.
bool is_training_state(std::string_view name);

// Takes an all-clear away if some tensor could not be read.
void weigh_unread(const checkpoints::Checkpoint& checkpoint, Side run, Report& report);

}  // namespace traindiff::weights
