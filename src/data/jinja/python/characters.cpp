#include "data/jinja/python/characters.h"

#include <utf8proc.h>

#include <array>

namespace keel::jinja {
namespace {

constexpr char32_t capital_sigma = 0x3A3;
constexpr char32_t final_sigma = 0x3C2;
constexpr char32_t dotted_capital_i = 0x130;

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

bool is_cased(char32_t code) { return is_lower(code) || is_upper(code) || category(code) == UTF8PROC_CATEGORY_LT; }

std::u32string folded(char32_t code) {
  std::array<utf8proc_int32_t, 4> codes{};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), codes.data(), 4, UTF8PROC_CASEFOLD, nullptr);
  return count < 1 || count > 4 ? std::u32string(1, code) : std::u32string(codes.begin(), codes.begin() + count);
}

void append_raised(std::string& out, char32_t code, bool is_title) {
  // A small letter that folds to several, such as a ligature, has no capital of its own.
  const std::u32string parts = code >= 0x80 && is_lower(code) ? folded(code) : U"";
  if (parts.size() < 2) return append_character(out, is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  for (std::size_t index = 0; index < parts.size(); ++index)
    append_character(out, is_title && index > 0 ? parts[index] : utf8proc_toupper(parts[index]));
}

void append_lowered(std::string& out, char32_t code, bool follows_cased, std::string_view rest) {
  if (code == capital_sigma && follows_cased && (rest.empty() || !is_cased(take_first(rest))))
    return append_character(out, final_sigma);
  append_character(out, utf8proc_tolower(code));
  if (code == dotted_capital_i) out += "\u0307";
}

}  // namespace

char32_t take_first(std::string_view& text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t code = bytes[0];
  const utf8proc_ssize_t size = code < 0x80 ? 1 : utf8proc_iterate(bytes, std::ssize(text), &code);
  text.remove_prefix(size < 1 ? 1 : size);
  return size < 1 ? stray_byte + bytes[0] : code;
}

char32_t take_last(std::string_view& text) {
  std::size_t size = 1;
  while (size < 4 && size < text.size() && (text[text.size() - size] & 0xC0) == 0x80) ++size;
  std::string_view tail = text.substr(text.size() - size);
  char32_t code = take_first(tail);
  if (!tail.empty()) {
    size = 1;
    code = stray_byte + static_cast<unsigned char>(text.back());
  }
  text.remove_suffix(size);
  return code;
}

void append_character(std::string& text, char32_t code) {
  if (code < 0x80 || code >= stray_byte) return text.push_back(static_cast<char>(code & 0xFF));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data()));
}

std::int64_t count_characters(std::string_view text) {
  std::int64_t count = 0;
  for (; !text.empty(); ++count) take_first(text);
  return count;
}

std::size_t character_offset(std::string_view text, std::int64_t count) {
  std::string_view rest = text;
  for (; count > 0 && !rest.empty(); --count) take_first(rest);
  return text.size() - rest.size();
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return is_line_break(code) || category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}
bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_numeric(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_ND && category(code) <= UTF8PROC_CATEGORY_NO;
}
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }

bool is_printable(char32_t code) {
  return code == ' ' || code >= stray_byte ||
         (category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_SO);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

std::string recase(std::string_view text, Casing casing) {
  std::string out;
  out.reserve(text.size());
  bool follows_cased = false;
  while (!text.empty()) {
    const char32_t code = take_first(text);
    if (casing == Casing::folded) {
      for (const char32_t part : folded(code)) append_character(out, part);
    } else if (casing == Casing::upper || (casing == Casing::swapped && is_lower(code))) {
      append_raised(out, code, false);
    } else if ((casing == Casing::capitalised && out.empty()) || (casing == Casing::title && !follows_cased)) {
      append_raised(out, code, true);
    } else {
      append_lowered(out, code, follows_cased, text);
    }
    follows_cased = is_cased(code);
  }
  return out;
}

}  // namespace keel::jinja
