#include "diagnose/measure/spans.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <sstream>
#include <unordered_set>
#include <utility>

#include "diagnose/measure/code.h"
#include "diagnose/measure/operators.h"
#include "diagnose/measure/settings.h"
#include "diagnose/wording.h"
#include "finding/report.h"

namespace traindiff {
namespace {

constexpr size_t kMostNamed = 6;

// A span is recorded as its calls' distances from the tensor's own call.
std::vector<const Call*> recorded_span(const MicroBatch& pass, const Call& call, const Slot& slot) {
  std::vector<const Call*> found;
  if (slot.attributes == nullptr || !slot.attributes->contains("@span")) return found;
  const auto own = std::ranges::lower_bound(pass.calls, call.begin, {}, &Call::begin);
  std::istringstream numbers(text(*slot.attributes, "@span").value_or(""));
  for (int64_t offset = 0; numbers >> offset;) {
    if (offset >= pass.calls.begin() - own && offset < pass.calls.end() - own) found.push_back(own[offset]);
  }
  return found;
}

struct CompiledSlot {
  const Call* call;
  const Slot* slot;
  const Call* maker;  // without fusion
};

// Of the calls that have run in a graph, and of those that take a graph's result, in the order of their times.
std::vector<CompiledSlot> compiled_slots(const MicroBatch& pass, bool of_gradients) {
  std::vector<CompiledSlot> slots;
  for (const Call* call : pass.calls) {
    if (!call->compiled() && (call->parent == nullptr || !call->parent->compiled())) continue;
    for (const Slot& slot : of_gradients ? call->output_gradients : call->inputs)
      slots.push_back({call, &slot, call->parent});
    for (const Slot& slot : of_gradients ? call->input_gradients : call->outputs) slots.push_back({call, &slot, call});
  }
  std::ranges::sort(slots, {}, [](const CompiledSlot& each) { return each.slot->time; });
  return slots;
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

Spans::Spans(const PassPair& pass, bool of_gradients) {
  if (std::ranges::none_of(pass.calls, &CallPair::compiled)) return;
  for (const bool is_b : {false, true}) add_run(pass, of_gradients, is_b);
}

void Spans::add_run(const PassPair& pass, bool of_gradients, bool is_b) {
  std::unordered_map<const Call*, const CallPair*> pairs;
  std::unordered_set<size_t> compared;  // by their times
  for (const CallPair& call : pass.calls) {
    pairs.emplace(is_b ? call.b : call.a, &call);
    for (const auto* own :
         {of_gradients ? &call.input_gradients : &call.inputs, of_gradients ? &call.output_gradients : &call.outputs}) {
      for (const TensorPair& each : *own) {
        if (each.gap.fit != Gap::Fit::unrelated) compared.insert(is_b ? each.time_b : each.time);
      }
    }
  }
  const MicroBatch& run = *(is_b ? pass.b : pass.a).front();
  // A recorded span ends at what its own run has. Where the other run lacks that, it goes on into the next one.
  std::vector<const Call*> pending;
  std::optional<uint64_t> last_hash;
  for (const auto& [call, slot, maker] : compiled_slots(run, of_gradients)) {
    const std::vector<const Call*> recorded = recorded_span(run, *call, *slot);
    pending.insert(pending.end(), recorded.begin(), recorded.end());
    const bool is_new = std::exchange(last_hash, slot->tensor->hash) != slot->tensor->hash;
    if (!compared.contains(slot->time)) {
      if (is_new && recorded.empty()) pending.push_back(maker);
      continue;
    }
    for (const Call* fused : std::exchange(pending, {})) {
      while (fused != nullptr && !pairs.contains(fused)) fused = fused->parent;
      if (fused != nullptr) by_time_.at(is_b ? 1 : 0)[slot->time].push_back(pairs.at(fused));
    }
  }
}

Span Spans::of(const TensorPair& tensors, const CallPair* maker) const {
  Span span;
  for (const bool is_b : {false, true}) {
    const auto& own = by_time_.at(is_b ? 1 : 0);
    if (const auto found = own.find(is_b ? tensors.time_b : tensors.time); found != own.end())
      span.insert(span.end(), found->second.begin(), found->second.end());
  }
  if (!span.empty() && maker != nullptr) span.push_back(maker);
  put_in_order(span);
  if (span.size() == 1 && span.front() == maker) span.clear();
  return span;
}

std::vector<const Call*> fused_calls(const IndexedStep& step, size_t time) {
  for (const MicroBatch& pass : step.micro_batches) {
    for (const Call* call : pass.calls) {
      for (const auto* slots : {&call->inputs, &call->outputs, &call->input_gradients, &call->output_gradients}) {
        const auto slot = std::ranges::find(*slots, time, &Slot::time);
        if (slot != slots->end()) return recorded_span(pass, *call, *slot);
      }
    }
  }
  return {};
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
  // The calls above it began before it, so the last of them that has a partner is the innermost.
  SpanBlame blame;
  for (const CallPair& call : pass.calls) blame.call = outer != nullptr && holds(*call.a, *outer) ? &call : blame.call;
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
