#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/source_reader.h"

namespace keel {

/// One term of a source's `split`, in the syntax of `datasets`: "train", "train[100:]" or "test[:10%]".
struct SplitSlice {
  std::string split;
  std::optional<std::int64_t> from;  ///< Below 0, it counts from the end.
  std::optional<std::int64_t> to;
  bool in_percent = false;

  bool is_whole() const { return !from && !to; }
};

/// The terms that "+" joins.
std::vector<SplitSlice> parse_slices(const std::string& text);

/// The records that a slice takes of each of its split's files. `records_in` counts those of one file. It is not
/// asked of files beyond the slice, and they get no range.
std::vector<RecordRange> ranges_of(const SplitSlice& slice, std::size_t files,
                                   const std::function<std::int64_t(std::size_t)>& records_in);

}  // namespace keel
