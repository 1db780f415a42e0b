// Chooses a log's loss and its run, and gives each value its step.
#pragma once

#include "formats/logs/entries.h"
#include "formats/logs/log.h"

namespace traindiff::logs {

// Whether there is enough of one to prefer it to what progress bars show.
bool has_training_loss(const Entries& entries);

// Throws InputError where the log is ambiguous.
void make_curves(Entries& entries, const Choices& choices, Log& log);

}  // namespace traindiff::logs
