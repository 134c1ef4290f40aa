#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/files.h"

namespace keel {

constexpr std::string_view utf8_byte_order_mark = "\xEF\xBB\xBF";

/// A file of any size as UTF-8, with no leading byte-order mark and with "\n" for every kind of line end.
/// Bytes that form no character are passed on as invalid UTF-8, for the reader of their line to report.
class TextStream {
 public:
  explicit TextStream(const fs::path& path);

  /// Appends at least `count` bytes to `text`, or all that are left.
  void append_to(std::string& text, std::size_t count);
  bool ended() const { return offset_ == size_; }
  std::int64_t file_offset() const { return offset_; }
  const fs::path& path() const { return file_.path(); }

 private:
  enum class Charset { utf8, utf16_little, utf16_big };

  void append_utf16(std::string& text, std::int64_t bytes);
  void unify_line_ends(std::string& text, std::size_t from);

  File file_;
  std::int64_t size_;
  std::int64_t offset_ = 0;
  Charset charset_ = Charset::utf8;
  bool after_carriage_return_ = false;
};

/// Whether the text holds nothing but Unicode white space.
bool is_blank(std::string_view text);

}  // namespace keel
