#include "data/jinja/builtins/builtin.h"
#include "data/jinja/json.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/operators.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

Value on_text(Call& call, std::string_view method) {
  return call_method(call.runtime, as_text_value(call.subject), method, std::move(call.positional));
}

/// An indent is given as itself, or as a number of spaces.
std::string indent_of(const Value& given, Budget& budget) {
  return given.is_text() ? given.as_text() : padded("", given.as_integer(), '<', " ", budget);
}

Value filter_tojson(Call& call) {
  JsonStyle style{.ensure_ascii = call.flag(0), .sort_keys = call.flag(3)};
  if (call.is_set(1)) {
    style.indent = indent_of(call[1], call.budget());
    style.item_separator = ",";
  }
  if (call.is_set(2)) {
    const Value separators = iterated(call[2], call.budget());
    if (separators.items().size() != 2) throw bad_input("'tojson' needs two separators");
    style.item_separator = separators.items()[0].as_text();
    style.key_separator = separators.items()[1].as_text();
  }
  const auto* object = call.subject.object<Object>();
  const std::size_t indents = style.indent && object ? style.indent->size() * (object->depth + 1) : 0;
  const auto around_each =
      static_cast<std::int64_t>(indents + style.item_separator.size() + style.key_separator.size());
  call.budget().allow(around_each, call.subject.weight() / value_weight);
  return text(to_json(call.subject, style));
}

Value filter_default(Call& call) {
  const bool is_missing = call.subject.is_undefined() || (call.flag(1) && !call.subject.is_true());
  return !is_missing ? call.subject : call.has(0) ? call[0] : text("");
}

Value filter_replace(Call& call) {
  const auto plain = [](const Value& value) { return as_text_value(value).with_type(Type::text); };
  return call_method(call.runtime, plain(call.subject), "replace",
                     {plain(call[0]), plain(call[1]), call.is_set(2) ? call[2] : integer(-1)});
}

/// Unlike str.title(), it starts a word only after a space, a hyphen or an opening bracket.
Value filter_title(Call& call) {
  const auto parts_words = [](char32_t code) {
    return is_space(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  };
  const std::string whole = to_text(call.subject);
  std::string out;
  for (std::string_view rest = whole; !rest.empty();) {
    const std::string_view start = drop_first_while(rest, parts_words);
    out += rest.substr(0, rest.size() - start.size());
    rest = drop_first_while(start, [&](char32_t code) { return !parts_words(code); });
    const std::string_view word = start.substr(0, start.size() - rest.size());
    const std::size_t first = character_offset(word, 1);
    out += recase(word.substr(0, first), Casing::upper) + recase(word.substr(first), Casing::lower);
  }
  return text(std::move(out));
}

Value filter_indent(Call& call) {
  const std::string indent = indent_of(call.get(0, integer(4)), call.budget());
  const Value lines = call_method(call.runtime, text(call.subject.as_text() + '\n'), "splitlines");
  call.budget().allow(std::ssize(indent), std::ssize(lines.items()));
  std::string out;
  for (const Value& line : lines.items()) {
    const bool is_first = &line == lines.items().data();
    if (!is_first) out += '\n';
    if (is_first ? call.flag(1) : line.is_true() || call.flag(2)) out += indent;
    out += line.as_text();
  }
  return text_like(call.subject, std::move(out));
}

Value filter_truncate(Call& call) {
  const std::int64_t length = call.integer_or(0, 255);
  const Value end = call.get(2, text("..."));
  const std::int64_t leeway = call.is_set(3) ? call[3].as_integer() : 5;
  if (length < length_of(end) || leeway < 0) throw bad_input("'truncate' is given too little room");
  if (length_of(call.subject) - length <= leeway) return call.subject;
  std::string_view kept = call.subject.as_text();
  kept = kept.substr(0, character_offset(kept, length - length_of(end)));
  if (!call.flag(1)) kept = kept.substr(0, kept.rfind(' '));
  return calculate(Operator::add, text_like(call.subject, std::string(kept)), end, call.budget());
}

Value filter_wordcount(Call& call) {
  const std::string whole = to_text(call.subject);
  std::int64_t count = 0;
  bool was_in_word = false;
  for (std::string_view rest = whole; !rest.empty();) {
    const char32_t code = take_first(rest);
    const bool is_in_word = is_letter(code) || is_numeric(code) || code == '_';
    count += is_in_word && !was_in_word;
    was_in_word = is_in_word;
  }
  return integer(count);
}

Value filter_format(Call& call) {
  if (!call.positional.empty() && !call.named.empty()) throw bad_input("'format' is given both kinds of argument");
  const Value arguments = call.named.empty() ? tuple(call.positional) : dict(call.named);
  return format_with_percent(as_text_value(call.subject), arguments, call.budget());
}

std::string url_quoted(const Value& value, bool is_query) {
  std::string out;
  for (const unsigned char byte : to_text(value)) {
    const bool is_plain = (byte < 0x80 && (is_letter(byte) || is_digit(byte))) || (byte == '/' && !is_query) ||
                          std::string_view("_.-~").find(static_cast<char>(byte)) != std::string_view::npos;
    out += is_plain                  ? std::string(1, static_cast<char>(byte))
           : byte == ' ' && is_query ? "+"
                                     : fmt::format("%{:02X}", byte);
  }
  return out;
}

Value filter_urlencode(Call& call) {
  if (call.subject.is_text() || !is_iterable(call.subject)) return text(url_quoted(call.subject, false));
  const Value pairs =
      call.subject.is_dict() ? call_method(call.runtime, call.subject, "items") : iterated(call.subject, call.budget());
  std::string out;
  for (const Value& pair : pairs.items()) {
    if (pair.items().size() != 2) throw bad_input("'urlencode' needs pairs");
    out += fmt::format("{}{}={}", out.empty() ? "" : "&", url_quoted(pair.items()[0], true),
                       url_quoted(pair.items()[1], true));
  }
  return text(std::move(out));
}

constexpr Builtin text_filter_table[]{
    {"tojson", "ensure_ascii indent separators sort_keys", 0, filter_tojson},
    {"default", "default_value boolean", 0, filter_default},
    {"d", "default_value boolean", 0, filter_default},
    {"string", "", 0, [](Call& call) { return as_text_value(call.subject); }},
    {"safe", "", 0, [](Call& call) { return as_text_value(call.subject).with_type(Type::markup); }},
    {"escape", "", 0, [](Call& call) { return escaped(call.subject); }},
    {"e", "", 0, [](Call& call) { return escaped(call.subject); }},
    {"forceescape", "", 0, [](Call& call) { return escaped(text(to_text(call.subject))); }},
    {"trim", "chars", 0, [](Call& call) { return on_text(call, "strip"); }},
    {"lower", "", 0, [](Call& call) { return on_text(call, "lower"); }},
    {"upper", "", 0, [](Call& call) { return on_text(call, "upper"); }},
    {"capitalize", "", 0, [](Call& call) { return on_text(call, "capitalize"); }},
    {"center", "width", 0,
     [](Call& call) {
       return call_method(call.runtime, as_text_value(call.subject), "center", {call.get(0, integer(80))});
     }},
    {"title", "", 0, filter_title},
    {"replace", "old new count", 2, filter_replace},
    {"indent", "width first blank", 0, filter_indent},
    {"truncate", "length killwords end leeway", 0, filter_truncate},
    {"wordcount", "", 0, filter_wordcount},
    {"format", "*", 0, filter_format},
    {"urlencode", "", 0, filter_urlencode},
};

}  // namespace

std::span<const Builtin> text_filters() { return text_filter_table; }

}  // namespace keel::jinja
