#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/file_format.h"
#include "data/place.h"

namespace keel {

constexpr std::size_t block_bytes = 256 << 10;
constexpr std::size_t max_record_bytes = std::size_t{256} << 20;
constexpr int max_record_depth = 512;

/// The bytes [begin, end) of a block's text.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
  Place place;
  std::string fault;  ///< Why no record could be found there, and what to do. The span then has no text.
};

/// A part of a file that one thread can tokenise alone. Where blocks end depends only on the file.
struct RecordBlock {
  std::string text;
  /// Records, each a JSON object, whatever the file's format; or one piece of plain text, with the text before and
  /// after it left around it as context.
  std::vector<Span> spans;
  bool is_plain_text = false;
  bool ignores_case = false;     ///< Whether the names of fields do, as in a table's header.
  bool ends_file = false;        ///< Set for plain text only.
  std::int64_t file_offset = 0;  ///< About how much of the file has been read.
};

class BlockReader {
 public:
  virtual ~BlockReader() = default;
  /// Nothing once the file has ended. A fault that it can read past is a span. It throws for any other, but only
  /// after returning all the records before it.
  virtual std::optional<RecordBlock> next() = 0;
  /// Of the whole file, broken ones included. Call it instead of `next`.
  virtual std::int64_t count_records();
};

std::unique_ptr<BlockReader> open_blocks(const fs::path& file, FileFormat format);

}  // namespace keel
