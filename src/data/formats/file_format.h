#pragma once

#include "base/files.h"

namespace keel {

enum class FileFormat { json_records, plain_text, text_lines, csv, tsv, parquet, arrow };

/// Tells the format from the file's name and first bytes. One that keel cannot read is refused by name.
FileFormat detect_format(const fs::path& file, bool lines_are_records = false);

/// Refuses a file whose name alone shows that keel cannot read it.
void refuse_by_name(const fs::path& file);

}  // namespace keel
