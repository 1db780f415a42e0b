// Rows of text in aligned columns.
#pragma once

#include <string>
#include <vector>

namespace traindiff {

using Row = std::vector<std::string>;

// Cells are made printable. Each line is indented by two spaces.
std::string aligned(std::vector<Row> rows);

}  // namespace traindiff
