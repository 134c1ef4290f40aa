#include "base/io/utf16.h"

#include <cwchar>
#include <locale>

namespace keel {

// The standard library's converter, since iconv would need files that a small container lacks.
void append_from_utf16(std::string& text, std::string_view bytes, bool big_endian) {
  constexpr char invalid_utf8 = '\xFF';
  std::u16string units(bytes.size() / 2, u'\0');
  const auto* pair = reinterpret_cast<const unsigned char*>(bytes.data());
  for (char16_t& unit : units) {
    unit = static_cast<char16_t>(big_endian ? pair[0] << 8 | pair[1] : pair[1] << 8 | pair[0]);
    pair += 2;
  }
  const auto& converter = std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::u8string converted(3 * units.size(), u8'\0');
  for (std::u16string_view rest = units; !rest.empty(); rest.remove_prefix(1)) {
    std::mbstate_t state{};
    const char16_t* read = nullptr;
    char8_t* written = nullptr;
    converter.out(state, rest.data(), rest.data() + rest.size(), read, converted.data(),
                  converted.data() + converted.size(), written);
    text.append(reinterpret_cast<const char*>(converted.data()), written - converted.data());
    rest.remove_prefix(read - rest.data());
    if (rest.empty()) break;
    text += invalid_utf8;
  }
  if (bytes.size() % 2 != 0) text += invalid_utf8;
}

}  // namespace keel
