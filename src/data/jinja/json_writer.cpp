#include <cmath>
#include <numeric>

#include "data/jinja/json.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

struct JsonWriter {
  const JsonStyle& style;
  std::string out;

  void write_escape(char32_t code) {
    constexpr std::string_view special = "\"\\\n\r\t\b\f";
    const std::size_t which = code < 0x80 ? special.find(static_cast<char>(code)) : special.npos;
    if (which != special.npos) {
      out += {'\\', "\"\\nrtbf"[which]};
    } else if (code >= stray_byte) {
      append_character(out, code);
    } else if (code >= 0x10000) {
      write_escape(0xD800 + ((code - 0x10000) >> 10));
      write_escape(0xDC00 + (code & 0x3FF));
    } else {
      out += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(code));
    }
  }

  void write_text(std::string_view rest) {
    const unsigned highest = style.ensure_ascii ? 0x7E : 0xFF;
    const auto is_plain = [&](unsigned char byte) {
      return byte >= ' ' && byte <= highest && byte != '"' && byte != '\\';
    };
    out += '"';
    while (!rest.empty()) {
      const std::size_t plain = std::ranges::find_if_not(rest, is_plain) - rest.begin();
      out += rest.substr(0, plain);
      rest.remove_prefix(plain);
      if (!rest.empty()) write_escape(take_first(rest));
    }
    out += '"';
  }

  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.type() == Type::boolean) return value.is_true() ? "true" : "false";
    if (!value.is_number()) throw wrong_type(value, "a value that JSON can hold");
    if (value.is_integer() || std::isfinite(value.as_real())) return to_repr(value);
    return std::isnan(value.as_real()) ? "NaN" : value.as_real() > 0 ? "Infinity" : "-Infinity";
  }

  void break_line(int depth) {
    if (!style.indent) return;
    out += '\n';
    for (int level = 0; level < depth; ++level) out += *style.indent;
  }

  template <typename WriteEntry>
  void write_entries(std::string_view brackets, std::size_t count, int depth, const WriteEntry& write_entry) {
    out += brackets[0];
    for (std::size_t index = 0; index < count; ++index) {
      if (index > 0) out += style.item_separator;
      break_line(depth + 1);
      write_entry(index);
    }
    if (count > 0) break_line(depth);
    out += brackets[1];
  }

  void write_dict(const DictObject& object, int depth) {
    std::vector<std::size_t> sorted(style.sort_keys ? object.members.size() : 0);
    std::iota(sorted.begin(), sorted.end(), 0);
    std::ranges::stable_sort(sorted, [&](std::size_t a, std::size_t b) {
      if (object.keys.empty()) return object.members[a].first < object.members[b].first;
      return object.keys[a].as_real() < object.keys[b].as_real();
    });
    write_entries("{}", object.members.size(), depth, [&](std::size_t place) {
      const std::size_t index = style.sort_keys ? sorted[place] : place;
      if (object.keys.empty() || object.keys[index].is_text()) {
        write_text(object.members[index].first);
      } else {
        write_text(scalar(object.keys[index]));
      }
      out += style.key_separator;
      write(object.members[index].second, depth + 1);
    });
  }

  void write(const Value& value, int depth) {
    if (value.is_text()) return write_text(value.as_text());
    if (value.is_dict()) return write_dict(*value.object<DictObject>(), depth);
    if (value.is_list()) {
      const Values& items = value.items();
      return write_entries("[]", items.size(), depth, [&](std::size_t index) { write(items[index], depth + 1); });
    }
    out += scalar(value);
  }
};

}  // namespace

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style};
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace keel::jinja
