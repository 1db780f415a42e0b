// Why a place in the forward pass differs, once the noise model has said that it does.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "diagnose/forward/places.h"
#include "diagnose/inquiry.h"

namespace traindiff {

// A finding, and the kind of module that it is about.
std::pair<Finding, std::string> explain_place(const Inquiry& inquiry, const PassPair& pass, const Place& place,
                                              const Incoming& incoming);

// A finding if the place has other types in the two runs, or an operator before it sums in another.
std::optional<Finding> explain_types(const Inquiry& inquiry, const Place& place);

}  // namespace traindiff
