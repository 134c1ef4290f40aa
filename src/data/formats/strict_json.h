#pragma once

#include <string>
#include <string_view>

namespace keel {

/// Appends JSON with null for each NaN, Infinity and -Infinity, which Python writes, and with no comma before a closing
/// bracket, which people type.
inline void append_as_strict_json(std::string& json, std::string_view text) {
  bool in_string = false;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t word = 0;
    for (const std::string_view name : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && text.substr(at).starts_with(name)) word = name.size();
    }
    const std::string_view piece = text.substr(at, word > 0 ? word : in_string && text[at] == '\\' ? 2 : 1);
    at += piece.size();
    in_string = in_string != (piece == "\"");
    if (!in_string && piece == ",") {
      const std::size_t next = text.find_first_not_of(" \t\n", at);
      if (next != std::string_view::npos && (text[next] == '}' || text[next] == ']')) continue;
    }
    json += word > 0 ? "null" : piece;
  }
}

}  // namespace keel
