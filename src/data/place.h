#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace keel {

/// Where a record starts in its file.
struct Place {
  std::int64_t line = 0;  ///< In a Parquet or Arrow file, the row.
  /// Its number in the file, if another record ends on the same line; else 0.
  std::int64_t record = 0;
  std::int64_t file = 0;  ///< Its index among the files of the source.
};

/// The error for a record: "file:line: problem". The problem says what is wrong and what to do.
[[nodiscard]] inline Error broken_record(const fs::path& file, Place place, std::string_view problem) {
  if (place.record == 0) return bad_input("{}:{}: {}", file.string(), place.line, problem);
  return bad_input("{}:{}: record {}: {}", file.string(), place.line, place.record, problem);
}

}  // namespace keel
