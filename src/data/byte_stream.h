#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/files.h"

struct z_stream_s;

namespace keel {

/// A file's bytes from start to end, unpacked if it is a gzip file of one or more members.
class ByteStream {
 public:
  explicit ByteStream(const fs::path& path);

  /// Appends `count` bytes. If fewer are left, it appends those and returns false.
  bool append_to(std::string& bytes, std::size_t count);
  bool is_gzip() const { return inflater_ != nullptr; }
  std::int64_t file_offset() const { return offset_; }
  const fs::path& path() const { return file_.path(); }

 private:
  std::size_t read_stored(char* into, std::size_t count);
  std::size_t read_unpacked(char* into, std::size_t count);

  File file_;
  std::int64_t size_;
  std::int64_t offset_ = 0;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> inflater_;
  std::string packed_;
  bool in_member_ = false;
};

}  // namespace keel
