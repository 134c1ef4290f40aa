#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace keel::tokenizer {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// Where the library's normalizers and Punctuation step differ from Unicode 17, found by running
// both on every character. A range may span characters that have none of the three properties.
// clang-format off
constexpr auto newer_ranges = std::to_array<CodeRange>({
    {0x61D, 0x61D}, {0x7FD, 0x7FD}, {0x897, 0x8D3}, {0x9FD, 0x9FE}, {0xA76, 0xA76},
    {0xAFA, 0xAFF}, {0xB55, 0xB55}, {0xC04, 0xC3C}, {0xC77, 0xC77}, {0xC84, 0xC84},
    {0xCF3, 0xD00}, {0xD3B, 0xD3C}, {0xD81, 0xD81}, {0xEBA, 0xEBA}, {0xECE, 0xECE},
    {0x1715, 0x1715}, {0x180F, 0x180F}, {0x1ABF, 0x1AEB}, {0x1B4E, 0x1B4F}, {0x1B7D, 0x1B7F},
    {0x1CF7, 0x1CF7}, {0x1DF6, 0x1DFA}, {0x2E43, 0x2E5D}, {0x32FF, 0x32FF}, {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C}, {0xA8FF, 0xA8FF}, {0xAB69, 0xAB69}, {0x105C9, 0x107BA}, {0x10D24, 0x10F89},
    {0x11070, 0x11074}, {0x110C2, 0x110C2}, {0x11145, 0x11146}, {0x111CE, 0x111CF}, {0x11241, 0x11241},
    {0x1133B, 0x1133B}, {0x11383, 0x113E2}, {0x1144B, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9},
    {0x1182C, 0x11BE1}, {0x11C41, 0x11C71}, {0x11D31, 0x11FFF}, {0x12FF1, 0x13455}, {0x1611E, 0x1612F},
    {0x16D68, 0x16F4F}, {0x16F7F, 0x16F87}, {0x16FE2, 0x16FF1}, {0x1CCD6, 0x1CF46}, {0x1E030, 0x1E6F5},
    {0x1E95E, 0x1E95F}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}
});
// clang-format on

bool has_category(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

struct Prefix {
  std::size_t size;
  bool is_whole;
};

// The longest start of the bytes that could begin a character, by table 3-7 of the Unicode standard.
Prefix character_prefix(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const std::size_t wanted = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  const int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const int second = bytes.size() > 1 ? static_cast<unsigned char>(bytes[1]) : 0;
  if (second < low || second > high) return {1, false};
  const std::size_t size = character_end(bytes.substr(0, wanted), 1);
  return {size, size == wanted};
}

}  // namespace

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Prefix prefix = character_prefix(bytes);
    text += prefix.is_whole ? bytes.substr(0, prefix.size) : replacement_character;
    bytes.remove_prefix(prefix.size);
  }
  return text;
}

bool is_newer_than_library(char32_t code) {
  const auto* range = std::ranges::lower_bound(newer_ranges, code, {}, &CodeRange::last);
  return range != newer_ranges.end() && range->first <= code;
}

bool is_white_space(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  return has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeric(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return has_category(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(char32_t code) {
  // These three have changed category since Unicode 9.
  if (code == 0x1CF2 || code == 0x1CF3 || code == 0x111C9) return code != 0x111C9;
  return has_category(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && !is_newer_than_library(code);
}

bool is_punctuation(char32_t code) {
  // ASCII's symbols count too, as do two characters that have since changed category.
  if (code < 0x80) return has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_SO);
  if (code == 0x166D || code == 0x111C9) return true;
  return has_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) && !is_newer_than_library(code);
}

std::size_t skip_white_space(std::string_view text, std::size_t position) {
  while (position < text.size() && is_white_space(character_at(text, position).code)) {
    position = character_end(text, position);
  }
  return position;
}

std::size_t skip_white_space_back(std::string_view text, std::size_t end, std::size_t floor) {
  while (end > floor && is_white_space(character_before(text, end).code)) end -= character_before(text, end).size;
  return std::max(end, floor);
}

}  // namespace keel::tokenizer
