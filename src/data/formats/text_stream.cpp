#include "data/formats/text_stream.h"

#include <utility>

#include "base/io/utf16.h"
#include "data/jinja/python/characters.h"

namespace keel {
namespace {

constexpr std::size_t read_bytes = 64 << 10;

}  // namespace

TextStream::TextStream(const fs::path& path) : bytes_(path), has_more_(bytes_.append_to(undecoded_, 4)) {
  const std::string head = undecoded_;
  // Without a mark, UTF-16 shows as a zero byte beside each ASCII character.
  const auto zeros_at = [&](int at) {
    return head.size() == 4 && head[at] == 0 && head[at + 2] == 0 && head[1 - at] != 0 && head[3 - at] != 0;
  };
  const bool little_mark = head.starts_with("\xFF\xFE");
  const bool big_mark = head.starts_with("\xFE\xFF");
  if (little_mark || zeros_at(1)) charset_ = Charset::utf16_little;
  if (big_mark || zeros_at(0)) charset_ = Charset::utf16_big;
  if (little_mark || big_mark) undecoded_.erase(0, 2);
  if (head.starts_with(utf8_byte_order_mark)) undecoded_.erase(0, utf8_byte_order_mark.size());
}

void TextStream::append_to(std::string& text, std::size_t count) {
  for (const std::size_t wanted = text.size() + count; text.size() < wanted && !ended();) {
    const std::size_t from = text.size();
    if (charset_ == Charset::utf8) {
      text += std::exchange(undecoded_, {});
      has_more_ = bytes_.append_to(text, read_bytes);
    } else {
      append_utf16(text);
    }
    unify_line_ends(text, from);
  }
}

void TextStream::append_utf16(std::string& text) {
  has_more_ = bytes_.append_to(undecoded_, read_bytes);
  const bool big_endian = charset_ == Charset::utf16_big;
  const bool splits_surrogate_pair = has_more_ && (undecoded_[undecoded_.size() - (big_endian ? 2 : 1)] & 0xFC) == 0xD8;
  const std::size_t whole = undecoded_.size() - (splits_surrogate_pair ? 2 : 0);
  append_from_utf16(text, std::string_view(undecoded_).substr(0, whole), big_endian);
  undecoded_.erase(0, whole);
}

void TextStream::unify_line_ends(std::string& text, std::size_t from) {
  if (!after_carriage_return_ && text.find('\r', from) == std::string::npos) return;
  std::size_t kept = from;
  for (std::size_t at = from; at < text.size(); ++at) {
    const char c = text[at];
    if (c != '\n' || !after_carriage_return_) text[kept++] = c == '\r' ? '\n' : c;
    after_carriage_return_ = c == '\r';
  }
  text.resize(kept);
}

bool is_blank(std::string_view text) { return trim_start(text).empty(); }

std::string_view trim_start(std::string_view text) { return jinja::drop_first_while(text, jinja::is_space); }

std::string_view trim_end(std::string_view text) { return jinja::drop_last_while(text, jinja::is_space); }

}  // namespace keel
