#include "diagnose/forward/routers.h"

#include <algorithm>
#include <array>

#include "diagnose/forward/places.h"
#include "diagnose/noise.h"

namespace traindiff {
namespace {

// For runs that never have gradients.
bool named_like_router(const Call& call) {
  const std::string name = call.class_name();
  return std::ranges::any_of(std::array{"MoE", "Moe", "Router", "Experts"},
                             [&](const char* part) { return name.find(part) != std::string::npos; });
}

bool returns_choices(const Call& call) {
  return std::ranges::any_of(call.outputs, [](const Slot& slot) { return !is_floating(slot.tensor->dtype); });
}

}  // namespace

void Routers::learn(const Call& call, const Call& in_a) {
  if (!selects(call.operators) && !named_like_router(call)) return;
  names_.emplace(in_a.name);
  // A gate only chooses; its parent sends the tokens on.
  if (in_a.parent != nullptr && returns_choices(in_a)) names_.emplace(in_a.parent->name);
}

void Routers::learn(const PassPair& pass) {
  for (const CallPair& call : pass.calls) {
    learn(*call.a, *call.a);
    learn(*call.b, *call.a);
  }
  for (const Call* call : pass.only_a) {
    if (const CallPair* above = paired_above(pass, *call)) learn(*call, *above->a);
  }
}

const Call* Routers::above(const Call& call) const {
  const Call* found = nullptr;
  for (const Call* outer = call.parent; outer != nullptr; outer = outer->parent) {
    if (contains(*outer)) found = outer;
  }
  return found;
}

}  // namespace traindiff
