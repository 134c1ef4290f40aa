#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace keel {

/// Where a record starts in its file.
struct Place {
  /// From 1. In a Parquet or Arrow file the row, and in a Megatron file the sequence. 0 stands for the whole file.
  std::int64_t line = 0;
  /// Its number in the file, if another record ends on the same line; else 0.
  std::int64_t record = 0;
  std::int64_t file = 0;  ///< Its index among the files of the source.
};

/// The error for a record: "file:line: problem". The problem says what is wrong and what to do, and that of a whole
/// file also names it.
[[nodiscard]] inline Error broken_record(const fs::path& file, Place place, std::string_view problem) {
  if (place.line == 0) return bad_input("{}", problem);
  if (place.record == 0) return bad_input("{}:{}: {}", file.string(), place.line, problem);
  return bad_input("{}:{}: record {}: {}", file.string(), place.line, place.record, problem);
}

/// Runs `work`, and returns its complaint about the input, or "". Other errors pass through.
template <typename Work>
std::string complaint_of(const Work& work) {
  try {
    work();
    return "";
  } catch (const Error& error) {
    if (error.status() != ExitStatus::bad_input) throw;
    return error.what();
  }
}

}  // namespace keel
