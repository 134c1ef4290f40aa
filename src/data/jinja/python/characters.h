#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Python's view of text, on UTF-8. A byte that is part of no character counts as a character, and is never changed.
namespace keel::jinja {

/// Such a byte's code is this plus the byte.
constexpr char32_t stray_byte = 0x110000;

constexpr bool is_character(std::int64_t code) {
  return code >= 0 && code < stray_byte && (code < 0xD800 || code > 0xDFFF);
}

/// Removes the first character from a text that has one.
char32_t take_first(std::string_view& text);
char32_t take_last(std::string_view& text);
void append_character(std::string& text, char32_t code);

std::int64_t count_characters(std::string_view text);
/// The bytes that the first `count` characters take.
std::size_t character_offset(std::string_view text, std::int64_t count);

bool is_space(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_numeric(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_printable(char32_t code);
bool is_line_break(char32_t code);

template <typename Predicate>
std::string_view drop_first_while(std::string_view text, const Predicate& holds) {
  for (std::string_view rest = text; !rest.empty() && holds(take_first(rest));) text = rest;
  return text;
}

template <typename Predicate>
std::string_view drop_last_while(std::string_view text, const Predicate& holds) {
  for (std::string_view rest = text; !rest.empty() && holds(take_last(rest));) text = rest;
  return text;
}

inline std::string_view strip_spaces(std::string_view text) {
  return drop_last_while(drop_first_while(text, is_space), is_space);
}

enum class Casing { lower, upper, capitalised, title, swapped, folded };
std::string recase(std::string_view text, Casing casing);

}  // namespace keel::jinja
