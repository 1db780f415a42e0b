// Why a place in the forward pass differs, once the noise model has said that it does.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "diagnose/inquiry.h"

namespace traindiff {

// A tensor that both runs have in the forward pass.
struct Place {
  const TensorPair* tensors = nullptr;
  const CallPair* call = nullptr;  // null for a watched tensor
  bool is_output = false;
  const CallPair* maker = nullptr;  // the call whose own code made it; null for the script's
  size_t since_a = 0;               // the times of the place before it
  size_t since_b = 0;
};

// A finding, and the kind of module that it is about.
std::pair<Finding, std::string> explain_place(const Inquiry& inquiry, const PassPair& pass, const Place& place,
                                              const Incoming& incoming);

// The name of the module whose own code made the place: the root's for a script that calls its model's parts itself.
std::optional<std::string_view> maker_name(const Place& place);

}  // namespace traindiff
