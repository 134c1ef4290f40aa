#pragma once

#include <memory>

#include "data/formats/block_reader.h"

// Readers of files that are not JSON. Each writes a row as a JSON object, so that one parser checks all records.
namespace keel {

/// A CSV or TSV table, whose header names the fields.
std::unique_ptr<BlockReader> open_table_blocks(const fs::path& file, FileFormat format);

/// Plain text, with a {"text"} record for each line that is not blank.
std::unique_ptr<BlockReader> open_line_blocks(const fs::path& file);

/// A Parquet or Arrow file. A place's line is the number of the row, from 1.
std::unique_ptr<BlockReader> open_column_blocks(const fs::path& file, FileFormat format);

}  // namespace keel
