#pragma once

#include <string>
#include <string_view>

namespace keel {

/// Appends the text as a JSON string. Bytes that are not UTF-8 are kept, for the parser of the record to report.
inline void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view hex_digits = "0123456789abcdef";
  json += '"';
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto c = static_cast<unsigned char>(text[at]);
    if (c >= ' ' && c != '"' && c != '\\') continue;
    json.append(text, copied, at - copied);
    copied = at + 1;
    json += '\\';
    if (c >= ' ' || c == '\n') {
      json += c == '\n' ? 'n' : text[at];
    } else {
      json.append("u00").append(1, hex_digits[c >> 4]).append(1, hex_digits[c & 15]);
    }
  }
  json.append(text, copied) += '"';
}

}  // namespace keel
