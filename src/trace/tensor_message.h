// A fingerprint as a protobuf message.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "fingerprint/fingerprint.h"

namespace traindiff {

// Everything is kept exactly, but for the grid of a tensor narrower than float64, which keeps 24 bits of each cell.
// Throws std::invalid_argument for a fingerprint that decode_tensor would refuse.
std::string encode_tensor(const Fingerprint& tensor);

// Nothing for a role or dtype of a later release. Throws Malformed or protozero::exception.
std::optional<Fingerprint> decode_tensor(std::string_view message);

}  // namespace traindiff
