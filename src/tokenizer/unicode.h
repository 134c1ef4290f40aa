#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Characters of valid UTF-8, classed as the `tokenizers` library classes them.
namespace keel::tokenizer {

inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Character {
  char32_t code;
  std::size_t size;
};

inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

inline Character character_at(std::string_view text, std::size_t position) {
  const auto lead = static_cast<unsigned char>(text[position]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) code = code << 6 | (static_cast<unsigned char>(text[position + i]) & 0x3F);
  return {code, size};
}

inline Character character_before(std::string_view text, std::size_t end) {
  std::size_t begin = end - 1;
  while (is_continuation(text[begin])) --begin;
  return character_at(text, begin);
}

/// The offset just past the character that holds the byte at `position`.
inline std::size_t character_end(std::string_view text, std::size_t position) {
  ++position;
  while (position < text.size() && is_continuation(text[position])) ++position;
  return position;
}

std::string to_utf8(char32_t code);

/// Any bytes as UTF-8, with one U+FFFD for each maximal part of a broken character.
std::string repair_utf8(std::string_view bytes);

/// The library takes decompositions, marks and punctuation from Unicode 9 and earlier. This says
/// that it has none of the three on record for the character, whatever today's tables hold.
bool is_newer_than_library(char32_t code);

bool is_white_space(char32_t code);
bool is_numeric(char32_t code);
bool is_mark(char32_t code);
bool is_punctuation(char32_t code);

/// The end of the run of white space that starts at `position`.
std::size_t skip_white_space(std::string_view text, std::size_t position);
/// The start, no earlier than `floor`, of the run of white space that ends at `end`.
std::size_t skip_white_space_back(std::string_view text, std::size_t end, std::size_t floor);

}  // namespace keel::tokenizer
