#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/formats/byte_stream.h"

namespace keel {

constexpr std::string_view utf8_byte_order_mark = "\xEF\xBB\xBF";
constexpr std::string_view nul_byte =
    "the file holds a NUL byte, so it may not be text. Remove it, or give another file.";

/// A file of any size, compressed or not, as UTF-8, with no leading byte-order mark and with "\n" for every kind of
/// line end. Bytes that form no character are passed on as invalid UTF-8, for the reader of their line to report.
class TextStream {
 public:
  explicit TextStream(const fs::path& path);

  /// Appends at least `count` bytes to `text`, or all that are left.
  void append_to(std::string& text, std::size_t count);
  bool ended() const { return !has_more_ && undecoded_.empty(); }
  std::int64_t file_offset() const { return bytes_.file_offset(); }
  const fs::path& path() const { return bytes_.path(); }

 private:
  enum class Charset { utf8, utf16_little, utf16_big };

  void append_utf16(std::string& text);
  void unify_line_ends(std::string& text, std::size_t from);

  ByteStream bytes_;
  std::string undecoded_;
  bool has_more_;
  Charset charset_ = Charset::utf8;
  bool after_carriage_return_ = false;
};

/// Whether the text holds nothing but Unicode white space.
bool is_blank(std::string_view text);

/// The text without the white space that Python's str.strip() removes at that side.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

}  // namespace keel
