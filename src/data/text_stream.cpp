#include "data/text_stream.h"

#include <algorithm>
#include <array>
#include <cwchar>
#include <locale>
#include <utility>

namespace keel {
namespace {

constexpr std::size_t read_bytes = 64 << 10;
constexpr char invalid_utf8 = '\xFF';
constexpr auto spaces = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",     "\r",     "\v",     "\f",     "\x1C",   "\x1D",   "\x1E",   "\x1F",
     "\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
     "\u2007", "\u2008", "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"});

bool is_visible_ascii(char c) { return c > ' ' && c <= '~'; }

void append_as_utf8(std::string& text, std::u16string_view units) {
  using Converter = std::codecvt<char16_t, char8_t, std::mbstate_t>;
  const auto& converter = std::use_facet<Converter>(std::locale::classic());
  std::u8string converted(3 * units.size(), u8'\0');
  while (!units.empty()) {
    std::mbstate_t state{};
    const char16_t* read = nullptr;
    char8_t* written = nullptr;
    converter.out(state, units.data(), units.data() + units.size(), read, converted.data(),
                  converted.data() + converted.size(), written);
    text.append(reinterpret_cast<const char*>(converted.data()), written - converted.data());
    units.remove_prefix(read - units.data());
    if (units.empty()) break;
    text += invalid_utf8;
    units.remove_prefix(1);
  }
}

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
  std::u16string units(undecoded_.size() / 2, u'\0');
  undecoded_.copy(reinterpret_cast<char*>(units.data()), 2 * units.size());
  const int high = charset_ == Charset::utf16_big ? 0 : 1;
  for (char16_t& unit : units) {
    const auto* pair = reinterpret_cast<const unsigned char*>(&unit);
    unit = static_cast<char16_t>(pair[high] << 8 | pair[1 - high]);
  }
  const bool splits_surrogate_pair = has_more_ && units.back() >> 10 == 0x36;
  if (splits_surrogate_pair) units.pop_back();
  undecoded_.erase(0, 2 * units.size());
  append_as_utf8(text, units);
  if (!has_more_ && !std::exchange(undecoded_, {}).empty()) text += invalid_utf8;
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

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && !is_visible_ascii(text.front())) {
    const auto space = std::ranges::find_if(spaces, [&](std::string_view one) { return text.starts_with(one); });
    if (space == spaces.end()) break;
    text.remove_prefix(space->size());
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && !is_visible_ascii(text.back())) {
    const auto space = std::ranges::find_if(spaces, [&](std::string_view one) { return text.ends_with(one); });
    if (space == spaces.end()) break;
    text.remove_suffix(space->size());
  }
  return text;
}

}  // namespace keel
