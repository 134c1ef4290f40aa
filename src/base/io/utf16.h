#pragma once

#include <string>
#include <string_view>

namespace keel {

/// Appends UTF-16 as UTF-8. Half a surrogate pair, or an odd last byte, becomes a byte that is not valid UTF-8.
void append_from_utf16(std::string& text, std::string_view bytes, bool big_endian);

}  // namespace keel
