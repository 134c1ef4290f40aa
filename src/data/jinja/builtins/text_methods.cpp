#include "data/jinja/builtins/builtin.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

enum class Side { left, right, both };

Value part_of(const Call& call, std::string_view part) {
  return part.size() == call.subject.as_text().size() ? call.subject : text_like(call.subject, std::string(part));
}

/// Markup escapes what is put into it.
Value fitted(const Call& call, const Value& addition) {
  return call.subject.type() == Type::markup ? escaped(addition) : addition;
}

template <Casing casing>
Value change_case(Call& call) {
  return text_like(call.subject, recase(call.subject.as_text(), casing));
}

template <Side side>
Value strip_ends(Call& call) {
  std::u32string codes;
  if (call.is_set(0)) {
    for (std::string_view rest = call[0].as_text(); !rest.empty();) codes += take_first(rest);
  }
  const auto goes = [&](char32_t code) { return call.is_set(0) ? codes.find(code) != nowhere : is_space(code); };
  std::string_view rest = call.subject.as_text();
  if (side != Side::right) rest = drop_first_while(rest, goes);
  return part_of(call, side == Side::left ? rest : drop_last_while(rest, goes));
}

std::string_view separator_of(const Call& call) {
  if (call[0].as_text().empty()) throw bad_input("a separator is empty");
  return call[0].as_text();
}

template <Side side>
Value split_text(Call& call) {
  constexpr bool forwards = side == Side::left;
  std::string_view rest = call.subject.as_text();
  std::int64_t cuts = call.integer_or(1, -1);
  Values parts;
  const auto take = [&](std::size_t size, std::size_t skip) {
    call.budget().allow(value_weight, std::ssize(parts));
    parts.push_back(part_of(call, forwards ? rest.substr(0, size) : rest.substr(rest.size() - size)));
    rest = forwards ? rest.substr(size + skip) : rest.substr(0, rest.size() - size - skip);
  };
  if (call.is_set(0)) {
    const std::string_view separator = separator_of(call);
    for (; cuts != 0; cuts -= cuts > 0) {
      const std::size_t at = forwards ? rest.find(separator) : rest.rfind(separator);
      if (at == nowhere) break;
      take(forwards ? at : rest.size() - at - separator.size(), separator.size());
    }
    take(rest.size(), 0);
  } else {
    const auto drop = [&](const auto& holds) {
      return forwards ? drop_first_while(rest, holds) : drop_last_while(rest, holds);
    };
    for (rest = drop(is_space); !rest.empty(); rest = drop(is_space), cuts -= cuts > 0)
      take(rest.size() - (cuts == 0 ? 0 : drop([](char32_t code) { return !is_space(code); }).size()), 0);
  }
  if (!forwards) std::ranges::reverse(parts);
  return list(std::move(parts));
}

Value split_lines(Call& call) {
  Values lines;
  for (std::string_view rest = call.subject.as_text(); !rest.empty();) {
    const std::string_view end = drop_first_while(rest, [](char32_t code) { return !is_line_break(code); });
    const std::string_view next = end.substr(end.starts_with("\r\n") ? 2 : character_offset(end, 1));
    call.budget().allow(value_weight, std::ssize(lines));
    lines.push_back(part_of(call, rest.substr(0, rest.size() - (call.flag(0) ? next : end).size())));
    rest = next;
  }
  return list(std::move(lines));
}

template <Side side>
Value partition_text(Call& call) {
  const std::string_view whole = call.subject.as_text();
  const std::string_view separator = separator_of(call);
  const std::size_t found = side == Side::left ? whole.find(separator) : whole.rfind(separator);
  const std::size_t at = found != nowhere ? found : side == Side::left ? whole.size() : 0;
  const std::size_t size = found == nowhere ? 0 : separator.size();
  return tuple({part_of(call, whole.substr(0, at)), part_of(call, whole.substr(at, size)),
                part_of(call, whole.substr(at + size))});
}

/// The part of the subject between the optional second and third arguments.
Value searched_part(const Call& call) {
  if (!call.has(1) && !call.has(2)) return call.subject;
  return slice_of(call.subject, call.get(1, none()), call.get(2, none()), none(), call.budget());
}

template <Side side>
Value has_affix(Call& call) {
  const Value part = searched_part(call);
  const auto matches = [&](const Value& affix) {
    return side == Side::left ? part.as_text().starts_with(affix.as_text()) : part.as_text().ends_with(affix.as_text());
  };
  return boolean(call[0].type() == Type::tuple ? std::ranges::any_of(call[0].items(), matches) : matches(call[0]));
}

template <Side side>
Value remove_affix(Call& call) {
  if (!has_affix<side>(call).is_true()) return call.subject;
  const std::string_view whole = call.subject.as_text();
  const std::size_t size = call[0].as_text().size();
  return part_of(call, whole.substr(side == Side::left ? size : 0, whole.size() - size));
}

template <Side side, bool must_exist>
Value find_text(Call& call) {
  const Value part = searched_part(call);
  const std::string_view whole = part.as_text();
  const std::size_t at = side == Side::left ? whole.find(call[0].as_text()) : whole.rfind(call[0].as_text());
  if (at == nowhere && must_exist) throw bad_input("index() does not find its text");
  if (at == nowhere) return integer(-1);
  const std::int64_t start = call.is_set(1) ? call[1].as_integer() : 0;
  return integer((start < 0 ? std::max<std::int64_t>(0, start + length_of(call.subject))
                            : std::min(start, length_of(call.subject))) +
                 count_characters(whole.substr(0, at)));
}

Value count_text(Call& call) {
  const Value part = searched_part(call);
  const std::string& sought = call[0].as_text();
  if (sought.empty()) return integer(length_of(part) + 1);
  std::int64_t count = 0;
  for (std::size_t at = 0; (at = part.as_text().find(sought, at)) != nowhere; at += sought.size()) ++count;
  return integer(count);
}

Value replace_text(Call& call) {
  const std::string& sought = call[0].as_text();
  const Value replacement = fitted(call, call[1]);
  const std::string& addition = replacement.as_text();
  std::string_view rest = call.subject.as_text();
  std::string out;
  bool is_first = true;
  for (std::int64_t left = call.integer_or(2, -1); left != 0; left -= left > 0, is_first = false) {
    const std::size_t at = !sought.empty() || is_first ? rest.find(sought)
                           : rest.empty()              ? nowhere
                                                       : character_offset(rest, 1);
    if (at == nowhere) break;
    out.append(rest.substr(0, at)).append(addition);
    call.budget().allow(std::ssize(out));
    rest.remove_prefix(at + sought.size());
  }
  return is_first ? call.subject : text_like(call.subject, std::move(out.append(rest)));
}

Value join_texts(Call& call) {
  const Value parts = iterated(call[0], call.budget());
  call.budget().spend(std::ssize(parts.items()));
  std::string out;
  for (const Value& part : parts.items()) {
    if (&part != parts.items().data()) out += call.subject.as_text();
    out += fitted(call, part).as_text();
    call.budget().allow(std::ssize(out));
  }
  return text_like(call.subject, std::move(out));
}

template <char alignment>
Value justify(Call& call) {
  const Value fill = call.get(1, text(" "));
  if (count_characters(fill.as_text()) != 1) throw bad_input("padding must be one character");
  const std::int64_t width = call[0].as_integer();
  const std::int64_t length = length_of(call.subject);
  std::string start = call.subject.as_text();
  // Python's center() puts the odd space on the left if the width is odd.
  if (alignment == '^' && width > length && width % 2 == 1 && length % 2 == 0) start.insert(0, fill.as_text());
  return text_like(call.subject, padded(start, width, alignment, fill.as_text(), call.budget()));
}

Value fill_with_zeros(Call& call) {
  const std::string_view whole = call.subject.as_text();
  const int sign = whole.starts_with('-') || whole.starts_with('+') ? 1 : 0;
  const std::int64_t width = std::max<std::int64_t>(call[0].as_integer(), 0) - sign;
  return text_like(call.subject,
                   std::string(whole.substr(0, sign)) + padded(whole.substr(sign), width, '>', "0", call.budget()));
}

template <bool (*holds)(char32_t), bool if_empty = false>
Value is_all(Call& call) {
  return boolean(call.subject.is_true() ? drop_first_while(call.subject.as_text(), holds).empty() : if_empty);
}

template <Casing casing>
Value is_in_case(Call& call) {
  const std::string& whole = call.subject.as_text();
  return boolean(recase(whole, casing) == whole && recase(whole, Casing::swapped) != whole);
}

bool is_alphanumeric(char32_t code) { return is_letter(code) || is_numeric(code); }
bool is_ascii(char32_t code) { return code < 0x80; }

constexpr Builtin text_method_table[]{
    {"strip", "chars", 0, strip_ends<Side::both>},
    {"lstrip", "chars", 0, strip_ends<Side::left>},
    {"rstrip", "chars", 0, strip_ends<Side::right>},
    {"split", "sep maxsplit", 0, split_text<Side::left>},
    {"rsplit", "sep maxsplit", 0, split_text<Side::right>},
    {"splitlines", "keepends", 0, split_lines},
    {"startswith", "prefix start end", 1, has_affix<Side::left>},
    {"endswith", "suffix start end", 1, has_affix<Side::right>},
    {"removeprefix", "prefix", 1, remove_affix<Side::left>},
    {"removesuffix", "suffix", 1, remove_affix<Side::right>},
    {"partition", "sep", 1, partition_text<Side::left>},
    {"rpartition", "sep", 1, partition_text<Side::right>},
    {"replace", "old new count", 2, replace_text},
    {"join", "iterable", 1, join_texts},
    {"find", "sub start end", 1, find_text<Side::left, false>},
    {"rfind", "sub start end", 1, find_text<Side::right, false>},
    {"index", "sub start end", 1, find_text<Side::left, true>},
    {"rindex", "sub start end", 1, find_text<Side::right, true>},
    {"count", "sub start end", 1, count_text},
    {"lower", "", 0, change_case<Casing::lower>},
    {"upper", "", 0, change_case<Casing::upper>},
    {"capitalize", "", 0, change_case<Casing::capitalised>},
    {"title", "", 0, change_case<Casing::title>},
    {"swapcase", "", 0, change_case<Casing::swapped>},
    {"casefold", "", 0, change_case<Casing::folded>},
    {"ljust", "width fillchar", 1, justify<'<'>},
    {"rjust", "width fillchar", 1, justify<'>'>},
    {"center", "width fillchar", 1, justify<'^'>},
    {"zfill", "width", 1, fill_with_zeros},
    {"format", "*", 0,
     [](Call& call) { return format_with_braces(call.subject, call.positional, call.named, call.budget()); }},
    {"format_map", "mapping", 1,
     [](Call& call) { return format_with_braces(call.subject, {}, call[0].members(), call.budget()); }},
    {"isspace", "", 0, is_all<is_space>},
    {"isalpha", "", 0, is_all<is_letter>},
    {"isalnum", "", 0, is_all<is_alphanumeric>},
    {"isdigit", "", 0, is_all<is_digit>},
    {"isdecimal", "", 0, is_all<is_digit>},
    {"isnumeric", "", 0, is_all<is_numeric>},
    {"isascii", "", 0, is_all<is_ascii, true>},
    {"isprintable", "", 0, is_all<is_printable, true>},
    {"islower", "", 0, is_in_case<Casing::lower>},
    {"isupper", "", 0, is_in_case<Casing::upper>},
    {"istitle", "", 0, is_in_case<Casing::title>},
};

}  // namespace

std::span<const Builtin> text_methods() { return text_method_table; }

}  // namespace keel::jinja
