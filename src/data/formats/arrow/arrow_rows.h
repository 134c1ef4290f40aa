#pragma once

#include <cstdint>
#include <string>

// The interface of the module that reads Parquet and Arrow files. libarrow is slow to load, so it is kept out of the
// program until such a file is met. The module throws std::exception.
namespace keel {

class ArrowRows {
 public:
  virtual ~ArrowRows() = default;
  /// Appends the next row as a JSON object. False at the end.
  virtual bool append_next(std::string& json) = 0;
  /// Of the whole file. Call it instead of `append_next`.
  virtual std::int64_t count_rows() = 0;
  /// About how much of the file has been read.
  virtual std::int64_t file_offset() const = 0;
};

/// The caller owns the result. The name carries the version of this interface.
extern "C" [[gnu::visibility("default")]] ArrowRows* keel_open_arrow_rows_v2(const char* path, bool is_parquet);

}  // namespace keel
