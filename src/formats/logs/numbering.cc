#include "formats/logs/numbering.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace traindiff::logs {
namespace {

using RowNumbers = std::vector<uint32_t>;

constexpr double kMostUnrolledSteps = 1e15;
// Epochs are printed with as few as two decimals.
constexpr double kEpochRounding = 0.011;

bool is_whole_epoch(const Row& row) { return row.epoch == std::floor(row.epoch); }

// Output that was buffered comes long after its progress bar, and then all of it has one step.
bool hints_hold(const std::vector<Row>& all, const RowNumbers& rows) {
  const Row& last = all[rows.back()];
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = all[rows[i]];
    if (row.step == kNoStep || (i > 0 && row.step == all[rows[i - 1]].step && row.rank == all[rows[i - 1]].rank))
      return false;
    if (!is_whole_epoch(row) && !std::isnan(row.epoch) && last.step > 0 &&
        std::abs(row.epoch - last.epoch * static_cast<double>(row.step) / static_cast<double>(last.step)) >
            kEpochRounding + row.epoch / 1000)
      return false;
  }
  return true;
}

void count_rows(std::vector<Row>& all, const RowNumbers& rows, Log& log) {
  for (Row& row : all) row.step = kNoStep;
  const bool has_epochs = std::ranges::none_of(rows, [&](uint32_t row) { return std::isnan(all[row].epoch); });
  const bool are_whole = std::ranges::all_of(rows, [&](uint32_t row) { return is_whole_epoch(all[row]); });
  const auto repeats = [&](uint32_t x, uint32_t y) {
    return all[x].epoch == all[y].epoch && all[x].rank == all[y].rank;
  };
  const bool are_distinct = has_epochs && std::ranges::adjacent_find(rows, repeats) == rows.end();
  if (are_distinct && are_whole) {
    for (const uint32_t row : rows) all[row].step = static_cast<int64_t>(all[row].epoch);
    log.remarks.push_back(fmt::format("{} has one loss for each epoch, so its epochs stand for steps.", log.name));
    return;
  }
  // Hugging Face's Trainer prints only the epoch, and counts its steps from 1.
  const int64_t first = has_epochs && !are_whole ? 1 : 0;
  if (are_distinct) {
    // By their order, so that a restart repeats its numbers.
    std::vector<double> epochs;
    for (const uint32_t row : rows) epochs.push_back(all[row].epoch);
    std::ranges::sort(epochs);
    epochs.erase(std::ranges::unique(epochs).begin(), epochs.end());
    for (const uint32_t row : rows)
      all[row].step = first + (std::ranges::lower_bound(epochs, all[row].epoch) - epochs.begin());
  } else {
    std::map<int32_t, int64_t> counts;
    for (const uint32_t row : rows) all[row].step = first + counts[all[row].rank]++;
  }
  log.numbering = Numbering::counted;
}

// Whether the steps start again when the epoch goes up. An epoch's own summary line has no step of its own.
bool counts_per_epoch(const std::vector<Row>& all, const RowNumbers& rows) {
  std::map<double, int64_t> first_steps;
  double epoch = NAN;
  for (const uint32_t number : rows) {
    const Row& row = all[number];
    if (row.step == kNoStep || std::isnan(row.epoch)) continue;
    if (!is_whole_epoch(row)) return false;
    if (row.epoch != epoch) first_steps.try_emplace(epoch = row.epoch, row.step);
  }
  if (first_steps.size() < 2) return false;
  return std::next(first_steps.begin())->second <= first_steps.begin()->second;
}

void unroll_epochs(std::vector<Row>& all, const RowNumbers& rows, Log& log) {
  int64_t least = std::numeric_limits<int64_t>::max();
  int64_t most = 0;
  int64_t total = 0;
  int64_t interval = 0;
  double first_epoch = 1;
  double last_epoch = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = all[rows[i]];
    if (row.step == kNoStep || std::isnan(row.epoch)) continue;
    least = std::min(least, row.step);
    most = std::max(most, row.step);
    total = std::max(total, row.total);
    first_epoch = std::min(first_epoch, row.epoch);
    last_epoch = std::max(last_epoch, row.epoch);
    if (const int64_t before = i > 0 ? all[rows[i - 1]].step : kNoStep;
        interval == 0 && before >= 0 && row.step > before)
      interval = row.step - before;
  }
  const int64_t first_in_epoch = least <= 0 ? 0 : 1;
  const int64_t seen = std::max<int64_t>(1, most + (first_in_epoch == 0 ? std::max<int64_t>(interval, 1) : 0));
  // "step 5/1000" may give the whole run's steps, and not an epoch's.
  const int64_t length = total >= most + 1 - first_in_epoch && total <= seen + interval ? total : seen;
  if (least < 0 || (last_epoch + 1) * static_cast<double>(length) > kMostUnrolledSteps) return;
  for (Row& row : all) {
    if (row.step == kNoStep) continue;
    row.step = is_whole_epoch(row) && row.epoch <= last_epoch
                   ? row.step + static_cast<int64_t>(row.epoch - first_epoch) * length
                   : kNoStep;
  }
  log.numbering = Numbering::per_epoch;
  log.epoch_length = length;
  log.first_in_epoch = first_in_epoch;
  log.first_epoch = static_cast<int64_t>(first_epoch);
  log.remarks.push_back(fmt::format("{} counts its steps anew in each epoch. Here they go on, at {} for an epoch{}.",
                                    log.name, length, interval > 1 && length != total ? ", which is a guess" : ""));
}

}  // namespace

void number_rows(Entries& entries, const RowNumbers& rows, Log& log) {
  std::vector<Row>& all = entries.rows;
  const auto has_own = [&](uint32_t row) { return all[row].step != kNoStep && !all[row].is_hinted; };
  const auto own = static_cast<size_t>(std::ranges::count_if(rows, has_own));
  // Such as the 32 of "batch 32".
  const bool is_constant = rows.size() > 1 && std::ranges::all_of(rows, [&](uint32_t row) {
                             const Row& first = all[rows[0]];
                             return all[row].step == first.step && all[row].rank == first.rank;
                           });
  if (!is_constant && 3 * own >= rows.size()) {
    for (Row& row : all) {
      if (row.is_hinted) row.step = kNoStep;
    }
  } else if (is_constant || !hints_hold(all, rows)) {
    count_rows(all, rows, log);
    return;
  }
  if (counts_per_epoch(all, rows)) unroll_epochs(all, rows, log);
}

}  // namespace traindiff::logs
