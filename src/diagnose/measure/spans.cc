#include "diagnose/measure/spans.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <sstream>
#include <utility>

#include "diagnose/measure/code.h"
#include "diagnose/measure/operators.h"
#include "diagnose/measure/settings.h"
#include "diagnose/wording.h"
#include "finding/report.h"

namespace traindiff {
namespace {

constexpr size_t kMostNamed = 6;

// Of a call or the nearest one above it. The two runs' calls mostly come in one order, so `guess` is tried first.
const CallPair* pair_of(const PassPair& pass, const Call* call, const Call* CallPair::* side, int64_t guess) {
  if (guess >= 0 && guess < std::ssize(pass.calls) && pass.calls[static_cast<size_t>(guess)].*side == call)
    return &pass.calls[static_cast<size_t>(guess)];
  for (; call != nullptr; call = call->parent) {
    if (const auto found = std::ranges::find(pass.calls, call, side); found != pass.calls.end()) return &*found;
  }
  return nullptr;
}

// A span is recorded as its calls' distances from the tensor's own call. Gives each call with its distance.
std::vector<std::pair<const Call*, int64_t>> recorded_span(const MicroBatch& pass, const Call& call, const Slot& slot) {
  std::vector<std::pair<const Call*, int64_t>> found;
  if (slot.attributes == nullptr || !slot.attributes->contains("@span")) return found;
  const auto own = std::ranges::lower_bound(pass.calls, call.begin, {}, &Call::begin);
  if (own == pass.calls.end() || *own != &call) return found;
  std::istringstream numbers(text(*slot.attributes, "@span").value_or(""));
  for (int64_t offset = 0; numbers >> offset;) {
    if (offset >= pass.calls.begin() - own && offset < pass.calls.end() - own) found.emplace_back(own[offset], offset);
  }
  return found;
}

std::vector<const Call*> calls_of_a(const Span& span) {
  std::vector<const Call*> calls;
  std::ranges::transform(span, std::back_inserter(calls), &CallPair::a);
  return calls;
}

void put_in_order(Span& span) {
  std::ranges::sort(span);
  span.erase(std::unique(span.begin(), span.end()), span.end());
}

bool holds(const Call& outer, const Call& inner) { return outer.begin <= inner.begin && inner.end <= outer.end; }

// How well what differs in the call itself would explain other values; 0 if nothing does.
int suspicion(const StepPair& step, const CallPair& call, bool in_backward) {
  const bool has_other_operators = !operators_text(call).empty();
  if (in_backward) {
    const bool by_hand = has_own_backward(step.a, call.a->name) || has_own_backward(step.b, call.b->name);
    const bool is_rewritten = has_other_operators || compare_code(step, &call).kind != CodeDifference::Kind::none;
    return (by_hand ? 2 : 0) + (is_rewritten ? 1 : 0);
  }
  const std::vector<SettingDifference> settings = differing_settings(*call.a->attributes, *call.b->attributes);
  const CodeDifference::Kind code = compare_code(step, &call).kind;
  if ((!settings.empty() && settings.front().numeric) || code == CodeDifference::Kind::constant) return 3;
  const bool has_modes = number(*call.a->attributes, "p").value_or(0) > 0 ||
                         number(*call.a->attributes, "track_running_stats").value_or(0) != 0;
  if (call.is_leaf() &&
      (call.a->common_class() != call.b->common_class() || (has_modes && call.a->training() != call.b->training())))
    return 2;
  const auto is_other_argument = [&](const auto& entry) {
    return entry.first.starts_with(kArgumentPrefix) &&
           number(*call.a->attributes, entry.first) != number(*call.b->attributes, entry.first);
  };
  const bool has_other_arguments = std::ranges::any_of(*call.a->attributes, is_other_argument) ||
                                   std::ranges::any_of(*call.b->attributes, is_other_argument);
  return !settings.empty() || has_other_operators || has_other_arguments ? 1 : 0;
}

}  // namespace

Span fused_span(const PassPair& pass, const CallPair& call, std::vector<Slot> Call::* slots, const TensorPair& tensors,
                const CallPair* maker) {
  Span span;
  for (const bool is_b : {false, true}) {
    const auto side = is_b ? &CallPair::b : &CallPair::a;
    const std::vector<Slot>& own = (call.*side)->*slots;
    const auto slot = std::ranges::find(own, is_b ? tensors.time_b : tensors.time, &Slot::time);
    if (slot == own.end()) continue;
    for (const MicroBatch* micro_batch : is_b ? pass.b : pass.a) {
      for (const auto& [fused, offset] : recorded_span(*micro_batch, *(call.*side), *slot)) {
        if (const CallPair* pair = pair_of(pass, fused, side, (&call - pass.calls.data()) + offset))
          span.push_back(pair);
      }
    }
  }
  if (!span.empty() && maker != nullptr) span.push_back(maker);
  put_in_order(span);
  if (span.size() == 1 && span.front() == maker) span.clear();
  return span;
}

std::vector<const Call*> fused_calls(const IndexedStep& step, size_t time) {
  std::vector<const Call*> found;
  for (const MicroBatch& pass : step.micro_batches) {
    for (const Call* call : pass.calls) {
      for (const auto* slots : {&call->inputs, &call->outputs, &call->input_gradients, &call->output_gradients}) {
        const auto slot = std::ranges::find(*slots, time, &Slot::time);
        if (slot == slots->end()) continue;
        for (const auto& [fused, offset] : recorded_span(pass, *call, *slot)) found.push_back(fused);
      }
    }
  }
  return found;
}

const Call* common_caller(const std::vector<const Call*>& calls) {
  const auto holds_all = [&](const Call& call) {
    return std::ranges::all_of(calls, [&](const Call* each) { return holds(call, *each); });
  };
  const Call* outer = calls.front();
  while (outer != nullptr && !holds_all(*outer)) outer = outer->parent;
  return outer;
}

size_t leaves_in(const Span& span) { return static_cast<size_t>(std::ranges::count_if(span, &CallPair::is_leaf)); }

SpanBlame blame_in(const StepPair& step, const PassPair& pass, Span& span, bool in_backward) {
  const Call* outer = common_caller(calls_of_a(span));
  SpanBlame blame{pair_of(pass, outer, &CallPair::a, -1)};
  int most = 0;
  for (const CallPair& call : pass.calls) {
    const auto is_in_call = [&](const CallPair* each) { return holds(*call.a, *each->a); };
    if ((outer != nullptr && !holds(*outer, *call.a)) || std::ranges::none_of(span, is_in_call)) continue;
    // Of two that are as likely, the inner one: a container may only repeat its child's setting.
    const int own = suspicion(step, call, in_backward);
    if (own > most || (own > 0 && own == most && holds(*blame.call->a, *call.a))) {
      most = own;
      blame = {&call, true};
    }
  }
  if (blame.is_suspect) span.push_back(blame.call);
  put_in_order(span);
  return blame;
}

std::string span_text(const Span& span) { return span_text(calls_of_a(span)); }

std::string span_text(const std::vector<const Call*>& calls) {
  std::vector<std::string> names;
  for (const Call* call : calls) {
    if (std::string name = module_text(*call); std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  if (names.size() > kMostNamed)
    return fmt::format("the compiled code of {} modules, from {} to {}", names.size(), names.front(), names.back());
  const std::string last = names.back();
  names.pop_back();
  if (names.empty()) return "the compiled code of " + last;
  return fmt::format("the code of {} and {}, which the compiler has fused", fmt::join(names, ", "), last);
}

void add_span(const Span& span, const SpanBlame& blame, Finding& finding) {
  if (span.empty()) return;
  if (blame.is_suspect && span.size() > 1)
    finding.summary += fmt::format(" Of these, {} is not the same in both runs.", module_text(*blame.call->a));
  std::vector<std::string_view> names;
  for (const CallPair* call : span) names.push_back(call->a->name);
  finding.evidence.emplace("span", fmt::format("{}", fmt::join(names, ",")));
}

}  // namespace traindiff
