// Gives a log's rows steps that go on through the whole run.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/logs/entries.h"
#include "formats/logs/log.h"

namespace traindiff::logs {

// `rows` are those with a loss. A row that is left with no step is not part of the curve.
void number_rows(Entries& entries, const std::vector<uint32_t>& rows, Log& log);

}  // namespace traindiff::logs
