#include <cmath>

#include "base/text.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/operators.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

/// Python's format specification, which the flags of `%` also fill.
struct Specification {
  std::string fill = " ";
  char alignment = 0;
  char sign = 0;
  bool is_alternate = false;
  std::int64_t width = 0;
  char grouping = 0;
  std::int64_t precision = -1;
  char kind = 0;
};

constexpr std::int64_t most_decimals = 1000;

bool is_among(char letter, std::string_view letters) { return letters.find(letter) != letters.npos; }

/// Takes the first byte if it is one of these, or else gives 0.
char take_any(std::string_view& rest, std::string_view bytes) {
  const char first = !rest.empty() && is_among(rest[0], bytes) ? rest[0] : '\0';
  if (first) rest.remove_prefix(1);
  return first;
}

std::int64_t take_count(std::string_view& rest) {
  std::int64_t count = 0;
  while (const char digit = take_any(rest, "0123456789"))
    count = std::min<std::int64_t>(count * 10 + digit - '0', 1L << 40);
  return count;
}

std::string integer_digits(WideInteger magnitude, const Specification& how) {
  const char kind = how.kind ? how.kind : 'd';
  std::string digits = fmt::format(fmt::runtime(fmt::format("{{:{}}}", kind)), magnitude);
  if (how.precision > std::ssize(digits)) digits.insert(0, how.precision - digits.size(), '0');
  return digits;
}

std::string real_digits(double magnitude, const Specification& how) {
  if (!how.kind && how.precision < 0) return to_repr(real(magnitude));
  const bool is_percentage = how.kind == '%';
  const char kind = is_percentage ? 'f' : how.kind ? how.kind : 'g';
  std::string digits = fmt::format(fmt::runtime(fmt::format("{{:{}.{}{}}}", how.is_alternate ? "#" : "",
                                                            how.precision < 0 ? 6 : how.precision, kind)),
                                   is_percentage ? magnitude * 100 : magnitude);
  if (!how.kind && digits.find_first_of(".en") == digits.npos) digits += ".0";
  return is_percentage ? digits + '%' : digits;
}

std::string format_number(const Value& value, const Specification& how, Budget& budget) {
  if (how.precision > most_decimals) throw bad_input("a number is given too many digits");
  const bool is_whole = is_among(how.kind, "dxXob") || (!how.kind && value.is_integer());
  if (!is_whole && how.kind && !is_among(how.kind, "eEfFgG%")) throw bad_input("a number has an unknown format");
  const bool is_negative = std::signbit(value.as_real()) && !std::isnan(value.as_real());
  std::string digits = is_whole ? integer_digits(as_wide_integer(value) * (is_negative ? -1 : 1), how)
                                : real_digits(std::fabs(value.as_real()), how);
  if (how.grouping) {
    const auto whole = static_cast<std::int64_t>(std::min(digits.find_first_not_of("0123456789"), digits.size()));
    for (std::int64_t at = whole - 3; at > 0; at -= 3) digits.insert(at, 1, how.grouping);
  }
  std::string prefix = is_negative ? "-" : is_among(how.sign, "+ ") ? std::string(1, how.sign) : "";
  if (how.is_alternate && is_among(how.kind, "xXob")) prefix += {'0', how.kind};
  if (how.alignment == '=') return prefix + padded(digits, how.width - std::ssize(prefix), '>', how.fill, budget);
  return padded(prefix + digits, how.width, how.alignment ? how.alignment : '>', how.fill, budget);
}

std::string format_text(std::string_view characters, const Specification& how, Budget& budget) {
  if (how.precision >= 0) characters = characters.substr(0, character_offset(characters, how.precision));
  return padded(characters, how.width, how.alignment ? how.alignment : '<', how.fill, budget);
}

Specification take_percent_flags(std::string_view& rest) {
  Specification how{.alignment = '>'};
  bool has_zeros = false;
  while (const char flag = take_any(rest, "-+ #0")) {
    if (flag == '-') how.alignment = '<';
    if (flag == '+' || (flag == ' ' && !how.sign)) how.sign = flag;
    how.is_alternate |= flag == '#';
    has_zeros |= flag == '0';
  }
  how.width = take_count(rest);
  if (take_any(rest, ".")) how.precision = take_count(rest);
  how.kind = take_any(rest, "srcdiuxXoeEfFgG");
  if (!how.kind) throw bad_input("a '%' format is incomplete or unknown");
  if (is_among(how.kind, "iu")) how.kind = 'd';
  if (has_zeros && how.alignment == '>' && !is_among(how.kind, "src")) {
    how.alignment = '=';
    how.fill = "0";
  }
  return how;
}

std::string format_percent_field(const Value& value, const Specification& how, bool escapes, Budget& budget) {
  if (!is_among(how.kind, "src")) return format_number(how.kind == 'd' ? truncated(value) : value, how, budget);
  Value shown = how.kind == 'r' ? text(to_repr(value)) : as_text_value(value);
  if (how.kind == 'c' && !value.is_text()) {
    if (!is_character(value.as_integer())) throw bad_input("no character has that code");
    std::string character;
    append_character(character, static_cast<char32_t>(value.as_integer()));
    shown = text(character);
  }
  if (escapes) shown = escaped(shown);
  return format_text(shown.as_text(), how, budget);
}

std::string format_braces_field(const Value& value, std::string_view rest, Budget& budget) {
  if (rest.empty()) return to_text(value);
  Specification how;
  const std::size_t first = character_offset(rest, 1);
  const bool has_fill = first < rest.size() && is_among(rest[first], "<>^=");
  if (has_fill) how.fill = rest.substr(0, first);
  rest.remove_prefix(has_fill ? first : 0);
  how.alignment = take_any(rest, "<>^=");
  how.sign = take_any(rest, "+- ");
  how.is_alternate = take_any(rest, "#");
  if (take_any(rest, "0") && !has_fill) {
    how.fill = "0";
    if (!how.alignment && value.is_number()) how.alignment = '=';
  }
  how.width = take_count(rest);
  how.grouping = take_any(rest, ",_");
  if (take_any(rest, ".")) how.precision = take_count(rest);
  how.kind = take_any(rest, value.is_number() ? "dxXobeEfFgG%" : "s");
  if (!rest.empty()) throw bad_input("a format has the unknown code '{}'", printable(rest));
  return value.is_number() ? format_number(value, how, budget) : format_text(value.as_text(), how, budget);
}

struct BracesFormatter {
  const Values& positional;
  const Members& named;
  Budget& budget;
  bool escapes;
  std::size_t next = 0;

  static Value key_of(std::string_view name) {
    const std::optional<int> number = parse_count(name);
    return number ? integer(*number) : text(std::string(name));
  }

  Value argument(std::string_view name) {
    const Value key = name.empty() ? integer(static_cast<std::int64_t>(next++)) : key_of(name);
    if (key.is_integer() && key.as_integer() < std::ssize(positional)) return positional[key.as_integer()];
    for (const auto& [given, value] : named) {
      if (given == name) return value;
    }
    throw bad_input("format() has no argument {}", printable(to_repr(key)));
  }

  Value look_up(std::string_view path) {
    const auto take_name = [&](std::string_view ends) {
      const std::string_view name = path.substr(0, path.find_first_of(ends));
      path.remove_prefix(name.size());
      return name;
    };
    Value value = argument(take_name(".["));
    while (const char opening = take_any(path, ".[")) {
      const Value key = key_of(take_name(opening == '.' ? ".[" : "]"));
      value = opening == '.' ? attribute_of(value, key) : item_of(value, key);
      take_any(path, "]");
    }
    return value;
  }

  std::string field(std::string_view inside, int depth) {
    const std::string_view head = inside.substr(0, inside.find(':'));
    const std::string_view path = head.substr(0, head.find('!'));
    Value value = look_up(path);
    if (path != head) value = text(head.ends_with("!s") ? to_text(value) : to_repr(value));
    const std::string specification = format(inside.substr(std::min(head.size() + 1, inside.size())), depth + 1);
    std::string shown = format_braces_field(value, specification, budget);
    return escapes && value.type() != Type::markup ? escaped(text(shown)).as_text() : shown;
  }

  std::string format(std::string_view rest, int depth) {
    if (depth > 2) throw bad_input("a format is nested too deeply");
    std::string out;
    while (!rest.empty()) {
      const char byte = rest[0];
      const bool is_brace = byte == '{' || byte == '}';
      if (!is_brace || (rest.size() > 1 && rest[1] == byte)) {
        out += byte;
        rest.remove_prefix(is_brace ? 2 : 1);
        continue;
      }
      std::size_t end = 1;
      for (int open = 1; open > 0; ++end) {
        if (byte == '}' || end == rest.size()) throw bad_input("a format has a single '{}'", byte);
        open += (rest[end] == '{') - (rest[end] == '}');
      }
      out += field(rest.substr(1, end - 2), depth);
      budget.allow(std::ssize(out));
      rest.remove_prefix(end);
    }
    return out;
  }
};

}  // namespace

Value format_with_percent(const Value& pattern, const Value& arguments, Budget& budget) {
  const Values given = arguments.type() == Type::tuple ? arguments.items() : Values{arguments};
  std::size_t used = 0;
  std::string out;
  for (std::string_view rest = pattern.as_text(); !rest.empty();) {
    const std::string_view plain = rest.substr(0, rest.find('%'));
    out += plain;
    rest.remove_prefix(plain.size());
    if (!take_any(rest, "%")) break;
    if (take_any(rest, "%")) {
      out += '%';
      continue;
    }
    Value value;
    if (take_any(rest, "(")) {
      const std::string_view name = rest.substr(0, rest.find(')'));
      value = arguments.find(name);
      if (value.is_undefined()) throw bad_input("a '%' format has no argument '{}'", printable(name));
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    } else {
      if (used == given.size()) throw bad_input("a '%' format has too few arguments");
      value = given[used++];
    }
    out += format_percent_field(value, take_percent_flags(rest), pattern.type() == Type::markup, budget);
    budget.allow(std::ssize(out));
  }
  const bool may_be_unused = arguments.is_dict() || arguments.type() == Type::list || arguments.is_undefined();
  if (used < given.size() && !may_be_unused) throw bad_input("a '%' format has too many arguments");
  return text_like(pattern, std::move(out));
}

Value format_with_braces(const Value& pattern, const Values& positional, const Members& named, Budget& budget) {
  BracesFormatter formatter{positional, named, budget, pattern.type() == Type::markup};
  return text_like(pattern, formatter.format(pattern.as_text(), 0));
}

}  // namespace keel::jinja
