// Which of a log's named values are meant.
#pragma once

#include "formats/logs/entries.h"
#include "formats/logs/log.h"

namespace traindiff::logs {

// Null if there is none. Throws InputError if there are two.
const Column* choose_loss(const Entries& entries, const Choices& choices, Log& log);

// The column of that meaning which belongs to the loss; null if there is none.
const Column* companion(const Entries& entries, const Column& loss, Meaning meaning);

// Of the loss's rows, those of one run and, if one was chosen, one rank. Throws InputError.
std::vector<uint32_t> chosen_entries(const Entries& entries, const Column& loss, const Choices& choices,
                                     bool& run_was_named);

}  // namespace traindiff::logs
