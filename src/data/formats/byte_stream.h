#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/files.h"

struct z_stream_s;
struct ZSTD_DCtx_s;

namespace keel {

/// A file's bytes from start to end, unpacked if it is a gzip or Zstandard file of one or more members.
class ByteStream {
 public:
  explicit ByteStream(const fs::path& path);

  /// Appends `count` bytes. If fewer are left, it appends those and returns false.
  bool append_to(std::string& bytes, std::size_t count);
  bool is_packed() const { return inflater_ || zstd_; }
  std::int64_t file_offset() const { return offset_; }
  const fs::path& path() const { return file_.path(); }

 private:
  std::size_t read_stored(char* into, std::size_t count);
  std::size_t read_gzip(char* into, std::size_t count);
  std::size_t read_zstd(char* into, std::size_t count);

  File file_;
  std::int64_t size_;
  std::int64_t offset_ = 0;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> inflater_;
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
  std::string packed_;
  std::string_view unread_;  ///< What Zstandard has yet to take of `packed_`.
  bool in_member_ = false;
};

}  // namespace keel
