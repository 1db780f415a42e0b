// The optim.* causes. Updates are not compared across the runs, because an adaptive optimizer turns a gradient that is
// all rounding into a full step. Each run's formula is read, verified on its own probes, and only then compared.
#pragma once

#include <map>
#include <set>
#include <string>

#include "diagnose/inquiry.h"
#include "diagnose/optimizer/continuity.h"
#include "diagnose/optimizer/effective.h"
#include "diagnose/optimizer/groups.h"

namespace traindiff {

class OptimizerRule {
 public:
  // For every step, with or without detail, and whatever was found before.
  void judge(Inquiry& inquiry);
  void finish(Ledger& ledger);

 private:
  void judge_parameter(const Inquiry& inquiry, const ParameterPair& pair);
  void settle(bool saw_next_weights);

  optimizer::Groups groups_;
  optimizer::Continuity continuity_;
  optimizer::EffectiveRules effective_;

  optimizer::Suspicions pending_;  // the last step's, which wait for the weights that the next starts with
  optimizer::Suspicions by_name_;  // the same, from settings whose formula is not known
  std::set<std::string> excused_;  // causes that the script was seen to make up for
  std::map<std::string, Finding, std::less<>> findings_;
  std::map<std::string, Finding, std::less<>> notes_;
  bool found_by_name_ = false;
};

}  // namespace traindiff
