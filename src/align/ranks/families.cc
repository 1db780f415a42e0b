#include "align/ranks/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "align/gap.h"
#include "align/ranks/tensors.h"
#include "align/threads.h"

namespace traindiff::ranks {
namespace {

constexpr std::string_view kStage = "stage";

std::string_view bare(std::string_view name, std::string_view model) {
  return model.empty() || !name.starts_with(model) ? name : name.substr(std::min(model.size() + 1, name.size()));
}

// The stage of each of a rank's models; -1 if it is unknown.
std::map<std::pair<const Rank*, std::string>, int> stages_of_models(const Ranks& ranks) {
  std::map<std::pair<const Rank*, std::string>, int> stages;
  for (const Pass& pass : ranks.passes) {
    int& stage = stages.try_emplace({pass.rank, pass.model}, pass.stage).first->second;
    stage = std::max(stage, pass.stage);
  }
  return stages;
}

std::unordered_set<std::string_view> called_modules(const Rank& rank) {
  std::unordered_set<std::string_view> names;
  for (const MicroBatch& micro_batch : rank.step.micro_batches) {
    for (const Call* call : micro_batch.calls) names.insert(call->name);
  }
  return names;
}

std::vector<Member> find_members(const std::vector<Holder>& holders) {
  std::map<std::pair<bool, double>, size_t> places;
  std::vector<Member> members;
  for (const Holder& holder : holders) {
    const auto mesh = number(holder.parameter->start->attributes, "@mesh");
    const bool shared = mesh || holder.parameter->weight().shard;
    const double key = shared ? mesh.value_or(-1) : static_cast<double>(holder.rank->number);
    const size_t place = places.try_emplace({shared, key}, members.size()).first->second;
    if (place == members.size()) members.emplace_back();
    members[place].holders.push_back(holder);
  }
  for (Member& member : members) {
    Tensors weights;
    for (const Holder& holder : member.holders) weights.push_back(&holder.parameter->weight());
    member.weight = join(weights, Unequal::first).value_or(*weights.front());
  }
  // With a rank missing, one mesh may lack a shard that its replica has.
  const auto whole = std::ranges::find_if(members, [](const Member& member) { return !member.weight.shard; });
  for (Member& member : members) {
    if (member.weight.shard) member.weight = whole != members.end() ? whole->weight : members.front().weight;
  }
  return members;
}

}  // namespace

void Family::find_contents() {
  Contents sets;
  places.clear();
  for (const Member& member : members) places.push_back(sets.place_of(member.weight));
  contents = sets.size();
}

std::vector<const Member*> Family::distinct() const {
  std::vector<const Member*> firsts;
  for (size_t member = 0; member < members.size(); ++member) {
    if (places[member] == firsts.size()) firsts.push_back(&members[member]);
  }
  return firsts;
}

bool Family::is_optimizers_copy() const {
  const Parameter& parameter = *members.front().first().parameter;
  return parameter.applied != nullptr && parameter.gradients.empty() && within_stage(name).starts_with("parameters.");
}

// A rank may build the whole model and run a part of it. Its other parameters are never used, and go stale.
std::vector<Holder> Naming::find_holders(const Ranks& ranks) {
  const auto stages = stages_of_models(ranks);
  std::vector<Holder> holders;
  std::vector<bool> used;
  // Of each name and content, the first that is used; and for each holder, that of its own.
  std::unordered_map<std::string_view, std::map<uint64_t, size_t>> keepers;
  std::vector<const size_t*> keeper_of;
  for (const Rank& rank : ranks.all) {
    const auto called = called_modules(rank);
    const auto first = stages.lower_bound({&rank, ""});
    const int usual = first != stages.end() && first->first.first == &rank ? first->second : 0;
    for (const Parameter& parameter : rank.step.parameters) {
      Holder holder{&rank, &parameter};
      const auto stage = stages.find({&rank, model_of(parameter.start->attributes)});
      holder.stage = stage == stages.end() ? usual : stage->second;
      if (holder.stage < 0) continue;
      const Fingerprint* gradient =
          ranks.stages > 1 || parameter.gradient() != nullptr ? parameter.gradient() : parameter.applied_gradient();
      used.push_back(called.contains(owner_of(parameter.name)) ||
                     (gradient != nullptr && (ranks.stages == 1 || !is_zero(*gradient))));
      size_t& keeper = keepers[parameter.name].try_emplace(parameter.weight().hash, holders.size()).first->second;
      if (!used[keeper] && used.back()) keeper = holders.size();
      holders.push_back(holder);
      keeper_of.push_back(&keeper);
    }
  }
  std::vector<Holder> kept;
  for (size_t place = 0; place < holders.size(); ++place) {
    const Holder& holder = holders[place];
    const size_t keeper = *keeper_of[place];
    const bool elsewhere = used[keeper] || holders[keeper].stage != holder.stage;
    auto& known = idle_[holder.rank->number];
    auto entry = known.find(holder.parameter->name);
    if (entry == known.end())
      entry = known.emplace(holder.parameter->name, elsewhere && !holder.parameter->weight().shard).first;
    bool& idle = entry->second;
    idle = idle && !used[place];
    if (!idle) kept.push_back(holder);
  }
  std::ranges::stable_sort(kept, {}, &Holder::stage);
  return kept;
}

std::vector<Family> Naming::find_families(const Ranks& ranks) {
  stages_.clear();
  if (ranks.builds_model()) idle_.clear();
  for (const Pass& pass : ranks.passes) {
    models_[pass.rank->number].insert(pass.model);
    if (ranks.stages > 1) stages_.emplace(pass.rank->number, pass.model);
  }
  const std::vector<Holder> holders = find_holders(ranks);
  if (holders.empty()) return {};

  numbers_stages_ = false;
  std::unordered_map<std::string, int> stage_of_name;
  const bool overlap = std::ranges::any_of(holders, [&](const Holder& holder) {
    const std::string own = name(holder, holder.parameter->name);
    // A stage that is itself a layer can't give its name up for the whole model's.
    return stage_of_name.try_emplace(own, holder.stage).first->second != holder.stage || owner_of(own).empty();
  });
  numbers_stages_ = overlap && ranks.stages > 1;

  std::unordered_map<std::string, size_t> places;
  std::vector<std::pair<std::string, std::vector<Holder>>> sorted;
  for (const Holder& holder : holders) {
    const auto [place, is_new] = places.try_emplace(name(holder, holder.parameter->name), sorted.size());
    if (is_new) sorted.emplace_back(place->first, std::vector<Holder>());
    sorted[place->second].second.push_back(holder);
  }
  return made_in_parallel(sorted.size(), holders.size(), [&](size_t place) {
    const std::vector<Holder>& list = sorted[place].second;
    Family family{sorted[place].first, find_members(list), list.front().parameter->names()};
    family.aliases.erase(family.aliases.begin());
    for (std::string& alias : family.aliases) alias = name(list.front(), alias);
    family.find_contents();
    return family;
  });
}

std::string Naming::name(int64_t rank, std::string_view model, int stage, std::string_view own) const {
  if (!model.empty()) {
    const auto models = models_.find(rank);
    const bool alone = models != models_.end() && models->second.size() == 1 && models->second.contains(model);
    if (alone || stages_.contains({rank, std::string(model)})) own = bare(own, model);
  }
  return numbers_stages_ ? fmt::format("{}{}{}{}", kStage, stage, own.empty() ? "" : ".", own) : std::string(own);
}

std::string Naming::name(const Holder& holder, std::string_view own) const {
  return name(holder.rank->number, model_of(holder.parameter->start->attributes), holder.stage, own);
}

std::string_view within_stage(std::string_view name) {
  const size_t dot = name.find_first_not_of("0123456789", kStage.size());
  return name.starts_with(kStage) && dot > kStage.size() && dot < name.size() && name[dot] == '.' ? name.substr(dot + 1)
                                                                                                  : name;
}

}  // namespace traindiff::ranks
