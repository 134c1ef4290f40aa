#include "tokenizer/steps/normal_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>

// utf8proc supplies the tables. Its whole-string functions would lose the origins, apply a newer
// Unicode than the `tokenizers` library does, and sort a run of marks in quadratic time.
namespace keel::tokenizer {
namespace {

struct Unit {
  char32_t code;
  int combining_class;
  Origin origin;
};

// ASCII and the common ideographs do not decompose, and never join the character before them.
bool is_plain(char32_t code) { return code < 0x80 || (code >= 0x4E00 && code <= 0x9FFF); }

void decompose(char32_t code, Origin origin, bool compatibility, std::vector<Unit>& units) {
  if (is_plain(code) || is_newer_than_library(code)) {
    units.push_back({code, 0, origin});
    return;
  }
  std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the longest decomposition.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    units.push_back({static_cast<char32_t>(parts.at(i)), utf8proc_get_property(parts.at(i))->combining_class, origin});
  }
}

void sort_marks(std::vector<Unit>& units) {
  const auto is_starter = [](const Unit& unit) { return unit.combining_class == 0; };
  const auto by_class = [](const Unit& a, const Unit& b) { return a.combining_class < b.combining_class; };
  for (auto begin = units.begin(); begin != units.end();) {
    begin = std::find_if_not(begin, units.end(), is_starter);
    const auto end = std::find_if(begin, units.end(), is_starter);
    if (end - begin > 1) std::stable_sort(begin, end, by_class);
    begin = end;
  }
}

std::optional<char32_t> composite_of(char32_t starter, char32_t next) {
  // Some versions of utf8proc take U+11A7 for a Hangul final consonant and drop it.
  if (next == 0x11A7) return std::nullopt;
  std::array pair{static_cast<utf8proc_int32_t>(starter), static_cast<utf8proc_int32_t>(next)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1 || is_newer_than_library(pair[0])) return std::nullopt;
  return pair[0];
}

void compose(std::vector<Unit>& units) {
  Unit* starter = nullptr;
  std::size_t kept = 0;
  for (const Unit unit : units) {
    const bool reaches_starter =
        starter != nullptr && (starter == &units[kept - 1] || units[kept - 1].combining_class < unit.combining_class);
    if (const auto composite = reaches_starter ? composite_of(starter->code, unit.code) : std::nullopt) {
      starter->code = *composite;
      if (unit.origin.end > starter->origin.end) starter->origin.end = unit.origin.end;
      continue;
    }
    if (unit.combining_class == 0) starter = &units[kept];
    units[kept++] = unit;
  }
  units.resize(kept);
}

}  // namespace

TextBuffer to_normal_form(const TextView& source, NormalForm form) {
  const std::string_view text = source.text();
  TextBuffer result;
  std::vector<Unit> units;
  std::size_t copied = 0;
  for (std::size_t position = 0; position < text.size();) {
    if (const Character next = character_at(text, position); is_plain(next.code)) {
      position += next.size;
      continue;
    }
    // The plain character before may take the marks that follow it.
    if (position > copied) position -= character_before(text, position).size;
    result.append(source.slice(copied, position));
    units.clear();
    do {
      const Character next = character_at(text, position);
      decompose(next.code, source.origin(position), form.compatibility, units);
      position += next.size;
    } while (position < text.size() && !is_plain(character_at(text, position).code));
    sort_marks(units);
    if (form.composed) compose(units);
    for (const Unit& unit : units) result.append(to_utf8(unit.code), unit.origin);
    copied = position;
  }
  result.append(source.slice(copied, text.size()));
  return result;
}

}  // namespace keel::tokenizer
