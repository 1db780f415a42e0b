// What the rules on hangs have in common.
#pragma once

#include <string>
#include <string_view>

#include "diagnose/candidate.h"
#include "diagnose/measure/one_run/hangs.h"
#include "diagnose/measure/one_run/process_endings.h"
#include "diagnose/measure/one_run/worlds.h"
#include "diagnose/rule.h"
#include "finding/report.h"

namespace traindiff::rules {

// "all_reduce of 4 float32 values at train.py:12"
std::string call_text(const Event& call);

// "on rank 0 it is CALL; on ranks 1-3 it is CALL"
std::string calls_text(const CallsByRanks& calls);

// A sentence after a space, or nothing if there are no such calls.
std::string other_lines_text(const CallsByRanks& first_from_other_lines);

// With no summary yet.
Finding hang_at(const Process& process, const Event& call);

// Says who waits for whom, and what those do instead. It has a fix only if every rank has made the call.
Finding waits_finding(const World& world, const Waits& waits);

void offer_hang(const ProcessEndings& endings, const Hang& hang, Finding finding, Candidates& out);

// `diff` asks it too, of each run that did not end well, and only about the hangs that are certain.
Rule hang_rule(Cause cause, std::string_view explanation, void (*check_exit)(const ProcessEndings&, Candidates&));

}  // namespace traindiff::rules
