#include "data/jinja/python/printing.h"

#include "data/jinja/python/characters.h"

namespace keel::jinja {
namespace {

void append_quoted(std::string& out, std::string_view text) {
  const char32_t quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  append_character(out, quote);
  while (!text.empty()) {
    const char32_t code = take_first(text);
    const auto number = static_cast<std::uint32_t>(code);
    if (code == quote || code == '\\') out += '\\';
    if (is_printable(code)) {
      append_character(out, code);
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else {
      out += code < 0x100     ? fmt::format("\\x{:02x}", number)
             : code < 0x10000 ? fmt::format("\\u{:04x}", number)
                              : fmt::format("\\U{:08x}", number);
    }
  }
  append_character(out, quote);
}

std::string real_repr(double number) {
  if (number != number) return "nan";
  const std::string digits = fmt::to_string(number);
  return digits.find_first_of(".ei") == digits.npos ? digits + ".0" : digits;
}

void append_repr(std::string& out, const Value& value);

void append_items(std::string& out, const Values& items, std::string_view opening, std::string_view closing) {
  out += opening;
  for (const Value& item : items) {
    if (&item != items.data()) out += ", ";
    append_repr(out, item);
  }
  out += closing;
}

void append_repr(std::string& out, const Value& value) {
  switch (value.type()) {
    case Type::undefined:
    case Type::none:
      out += type_name(value);
      return;
    case Type::boolean:
      out += value.is_true() ? "True" : "False";
      return;
    case Type::integer:
      out += fmt::to_string(value.as_integer());
      return;
    case Type::big_integer:
      out += value.object<TextObject>()->text;
      return;
    case Type::real:
      out += real_repr(value.as_real());
      return;
    case Type::text:
      return append_quoted(out, value.as_text());
    case Type::markup:
      return append_items(out, {value.with_type(Type::text)}, "Markup(", ")");
    case Type::list:
      return append_items(out, value.items(), "[", "]");
    case Type::tuple:
      return append_items(out, value.items(), "(", value.items().size() == 1 ? ",)" : ")");
    case Type::range:
      out += value.object<ListObject>()->label;
      return;
    case Type::view:
      return append_items(out, value.items(), value.object<ListObject>()->label + "([", "])");
    case Type::dict:
      out += '{';
      for (std::size_t index = 0; index < value.members().size(); ++index) {
        if (index > 0) out += ", ";
        append_repr(out, value.object<DictObject>()->key(index));
        out += ": ";
        append_repr(out, value.members()[index].second);
      }
      out += '}';
      return;
    default:
      // Python prints most of these with their address, which no template can mean.
      out += fmt::format("<{}>", type_name(value));
  }
}

}  // namespace

void append_text(std::string& out, const Value& value) {
  if (value.is_text()) {
    out += value.as_text();
  } else if (!value.is_undefined()) {
    append_repr(out, value);
  }
}

std::string to_text(const Value& value) {
  std::string out;
  append_text(out, value);
  return out;
}

Value as_text_value(const Value& value) { return value.is_text() ? value : text(to_text(value)); }

std::string to_repr(const Value& value) {
  std::string out;
  append_repr(out, value);
  return out;
}

Value escaped(const Value& value) {
  if (value.type() == Type::markup) return value;
  constexpr std::string_view special = "&<>'\"";
  constexpr std::string_view entities[]{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  std::string out;
  for (const char byte : to_text(value)) {
    const std::size_t which = special.find(byte);
    out += which == special.npos ? std::string_view(&byte, 1) : entities[which];
  }
  return text(std::move(out)).with_type(Type::markup);
}

std::string padded(std::string_view text, std::int64_t width, char alignment, std::string_view fill, Budget& budget) {
  budget.allow(std::ssize(fill), width);
  const std::int64_t missing = width <= 0 ? 0 : std::max<std::int64_t>(0, width - count_characters(text));
  const std::int64_t before = alignment == '>' ? missing : alignment == '^' ? missing / 2 : 0;
  std::string out;
  for (std::int64_t index = 0; index <= missing; ++index) out += index == before ? text : fill;
  return out;
}

}  // namespace keel::jinja
