#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/unicode.h"

// Byte-level vocabularies spell each byte as a visible character: a visible Latin-1 byte as itself,
// and the other 68, in order, from U+0100 on.
namespace keel::tokenizer {

inline constexpr char32_t byte_alphabet_end = 0x100 + 68;

inline constexpr auto letter_of_byte = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = is_visible ? byte : spare++;
  }
  return letters;
}();

inline constexpr auto byte_of_letter = [] {
  std::array<int, byte_alphabet_end> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[letter_of_byte[byte]] = byte;
  return bytes;
}();

inline std::string spell_byte(char byte) { return to_utf8(letter_of_byte[static_cast<unsigned char>(byte)]); }

/// The bytes that a token spells, unless it holds a character outside the alphabet.
inline std::optional<std::string> spelled_bytes(std::string_view token) {
  std::string bytes;
  for (std::size_t at = 0; at < token.size();) {
    const Character letter = character_at(token, at);
    if (letter.code >= byte_alphabet_end || byte_of_letter[letter.code] < 0) return std::nullopt;
    bytes += static_cast<char>(byte_of_letter[letter.code]);
    at += letter.size;
  }
  return bytes;
}

}  // namespace keel::tokenizer
