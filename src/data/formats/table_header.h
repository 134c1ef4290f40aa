#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"

namespace keel {

/// The commonest separator in a table's header. Spreadsheets save "CSV" with semicolons in many countries.
char separator_in(std::string_view header, bool is_tsv);

/// How many lines stand above the header, such as a title and a date. They are told from it only if the header has a
/// usual name for a field, so that no row of a table with other names is ever taken for a header.
std::int64_t lines_above_header(const fs::path& file, bool is_tsv);

}  // namespace keel
