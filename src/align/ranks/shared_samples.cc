#include "align/ranks/shared_samples.h"

#include <algorithm>
#include <map>
#include <set>

#include "align/ranks/ranks.h"
#include "fingerprint/algebra.h"
#include "fingerprint/keys.h"
#include "fingerprint/layout.h"

namespace traindiff::ranks {
namespace {

struct Selection {
  int64_t of = 0;
  std::vector<size_t> places;
};

std::map<uint32_t, const Fingerprint*> first_batches(const Step& step) {
  std::map<uint32_t, const Fingerprint*> batches;
  for (const Event& event : step.events) {
    if (event.kind == Kind::batch && !event.tensor->samples.empty())
      batches.try_emplace(event.micro_batch, &*event.tensor);
  }
  return batches;
}

int64_t elements_per_sample(const std::map<uint32_t, const Fingerprint*>& batches) {
  return batches.empty() ? 0 : sample_size(*batches.begin()->second);
}

// Says whether the tensor has those samples. Its norm is then only what the grid tells.
bool select_shared(Fingerprint& tensor, const Selection& selection) {
  const auto axis = sample_axis(tensor.shape, selection.of);
  if (!axis || tensor.pieces > 1 || std::max(tensor.grid.samples, std::ssize(tensor.samples)) != selection.of)
    return false;
  const Fingerprint whole = tensor;
  const size_t width = whole.grid.cells.size() / static_cast<size_t>(selection.of);
  tensor.shape[*axis] = whole.shape[*axis] / selection.of * std::ssize(selection.places);
  tensor.statistics = {.count = static_cast<uint64_t>(element_count(tensor.shape)),
                       .min = whole.statistics.min,
                       .max = whole.statistics.max};
  tensor.samples.clear();
  tensor.grid.cells.clear();
  tensor.hash = whole.samples.empty() ? ~whole.hash : 0;
  for (const size_t place : selection.places) {
    const auto cells = whole.grid.cells.begin() + static_cast<ptrdiff_t>(place * width);
    tensor.grid.cells.insert(tensor.grid.cells.end(), cells, cells + static_cast<ptrdiff_t>(width));
    if (whole.samples.empty()) continue;
    tensor.hash += whole.samples[place].hash * sample_key(tensor.samples.size());
    tensor.statistics.sum_squares += tensor.samples.emplace_back(whole.samples[place]).sum_squares;
  }
  if (whole.grid.samples == 0) return true;
  tensor.grid.samples = std::ssize(selection.places);
  tensor.statistics.sum_squares = products(tensor.grid.cells, tensor.grid.cells).aa;
  ++tensor.terms;
  return whole.statistics.nans + whole.statistics.infs == 0;
}

bool is_of_pass(Kind kind) {
  return (kind >= Kind::call && kind <= Kind::input_gradient) || kind == Kind::watch || kind == Kind::operation;
}

}  // namespace

void keep_shared_samples(Step& step, bool is_whole, const Step& partial) {
  const auto own = first_batches(step);
  const auto others = first_batches(partial);
  std::multiset<uint64_t> wanted;
  for (const auto& [micro_batch, batch] : others) {
    for (const SampleSummary& sample : batch->samples) wanted.insert(sample.hash);
  }
  std::map<uint32_t, Selection> selections;
  for (const auto& [micro_batch, batch] : own) {
    Selection& selection = selections[micro_batch] = {std::ssize(batch->samples)};
    for (size_t place = 0; place < batch->samples.size(); ++place) {
      const auto found = wanted.find(batch->samples[place].hash);
      if (found == wanted.end()) continue;
      wanted.erase(found);
      selection.places.push_back(place);
    }
  }
  // Samples of another size may be parts of a sequence.
  if (is_whole && !wanted.empty() && elements_per_sample(own) == elements_per_sample(others)) return;
  std::vector<Event> kept;
  for (Event& event : step.events) {
    if (is_of_pass(event.kind)) {
      const Selection& selection = selections[event.micro_batch];
      if (selection.places.empty()) continue;
      const bool partly = event.tensor && event.kind != Kind::loss && std::ssize(selection.places) < selection.of;
      if (partly) {
        Fingerprint selected = *event.tensor;
        if (!select_shared(selected, selection)) continue;
        event.tensor = std::move(selected);
      }
    }
    kept.push_back(std::move(event));
  }
  step.events = std::move(kept);
}

}  // namespace traindiff::ranks
