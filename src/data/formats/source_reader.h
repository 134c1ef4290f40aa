#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "data/formats/block_reader.h"

namespace keel {

/// The records [begin, end) of a file, from 0.
struct RecordRange {
  std::int64_t begin = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::max();
};

struct ReadingOptions {
  int threads = 1;
  std::optional<std::int64_t> max_records;  ///< Over all files. A file that is one plain text counts as one.
  bool lines_are_records = false;           ///< Whether each line of plain text is a {"text"} record.
  std::vector<RecordRange> ranges;  ///< One for each file, or none. Other records are as if they were not there.
  /// Exactly this many of those records, chosen by `seed`. If they are fewer, they are read more than once.
  std::optional<std::int64_t> draw;
  std::uint64_t seed = 0;
};

/// What is left to do for a parsed block when its turn comes. It returns whether to read on.
using InOrder = std::function<bool()>;

/// Reads files of any supported format in flat memory. Each thread holds one block, and calls `parse` with it and
/// the index of its file. The results are then called one at a time in the order of the data, while the block still
/// exists. A fault that ends a file is a block with one span, at line 0. It returns the place of the first record
/// that `max_records` left out, if there is one.
std::optional<Place> read_in_order(std::span<const fs::path> files, const ReadingOptions& options,
                                   const std::function<InOrder(const RecordBlock&, std::size_t file)>& parse);

}  // namespace keel
