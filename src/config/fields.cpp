#include "config/fields.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cmath>

namespace keel {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

template <typename Number>
std::optional<Number> parse_exactly(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

/// Also takes "1e3" and "10.0".
std::optional<std::int64_t> parse_integer(const std::string& text) {
  if (const auto integer = parse_exactly<std::int64_t>(text)) return integer;
  const auto real = parse_exactly<double>(text);
  if (!real || std::abs(*real) > 0x1p53 || *real != std::floor(*real)) return std::nullopt;
  return static_cast<std::int64_t>(*real);
}

bool read_real(const std::string& text, Bounds bounds, double& value) {
  const auto real = parse_exactly<double>(text);
  if (!real || !std::isfinite(*real) || *real < bounds.least || *real > bounds.most) return false;
  if ((bounds.excludes_least && *real == bounds.least) || (bounds.excludes_most && *real == bounds.most)) return false;
  value = *real;
  return true;
}

std::string describe(Bounds bounds) {
  std::string text = fmt::format("{} {}", bounds.excludes_least ? "above" : "at least", bounds.least);
  if (std::isinf(bounds.most)) return text;
  return fmt::format("{} and {} {}", text, bounds.excludes_most ? "below" : "at most", bounds.most);
}

/// YAML 1.1 readers take "1e-05" for text, and "1.0e-05" for a number.
std::string show_real(double value) {
  std::string text = fmt::format("{}", value);
  const std::size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) text.insert(exponent, ".0");
  return text;
}

std::string in_quotes(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += static_cast<unsigned char>(letter) < 0x20 ? fmt::format("\\x{:02x}", letter) : std::string(1, letter);
  }
  return result + '"';
}

std::optional<std::int64_t> parse_bytes(std::string text) {
  std::erase(text, ' ');
  text = lower_case(text);
  const std::size_t unit_start = std::min(text.find_first_of("kmgtb"), text.size());
  const std::string unit = text.substr(unit_start);
  double count = 0;
  if (!read_real(text.substr(0, unit_start), positive, count)) return std::nullopt;
  if (!unit.empty() && unit != "b") {
    const std::size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string rest = unit.substr(1);
    if (power == std::string::npos || (rest != "b" && rest != "ib")) return std::nullopt;
    count *= std::pow(rest == "ib" ? 1024.0 : 1000.0, static_cast<double>(power + 1));
  }
  if (count < 1 || count > 0x1p62) return std::nullopt;
  return static_cast<std::int64_t>(count);
}

Field scalar_field(std::string expects, std::function<bool(const std::string&)> read,
                   std::function<std::string()> show) {
  return {
      .expects = std::move(expects),
      .read = [read = std::move(read)](const SettingValue& given) { return !given.is_list && read(given.items[0]); },
      .show = std::move(show)};
}

}  // namespace

Field field(bool& value) {
  const auto read = [&value](const std::string& text) {
    const std::string word = lower_case(text);
    value = word == "true" || word == "yes" || word == "on";
    return value || word == "false" || word == "no" || word == "off";
  };
  return scalar_field("true or false", read, [&value] { return value ? "true" : "false"; });
}

Field field(std::int64_t& value, std::int64_t least, std::int64_t most) {
  const auto read = [&value, least, most](const std::string& text) {
    value = parse_integer(text).value_or(least - 1);
    return value >= least && value <= most;
  };
  return scalar_field(fmt::format("a whole number from {} to {}", least, with_commas(most)), read,
                      [&value] { return std::to_string(value); });
}

Field field(double& value, Bounds bounds) {
  return scalar_field(
      "a number, " + describe(bounds),
      [&value, bounds](const std::string& text) { return read_real(text, bounds, value); },
      [&value] { return show_real(value); });
}

Field field(std::array<double, 2>& values, Bounds bounds) {
  const auto read = [&values, bounds](const SettingValue& given) {
    return given.items.size() == 2 && read_real(given.items[0], bounds, values[0]) &&
           read_real(given.items[1], bounds, values[1]);
  };
  return {.expects = "a list of two numbers, each " + describe(bounds), .read = read, .show = [&values] {
            return fmt::format("[{}, {}]", show_real(values[0]), show_real(values[1]));
          }};
}

Field field(std::string& value) {
  const auto read = [&value](const std::string& text) {
    const auto home = environment_variable("HOME");
    value = home && text.starts_with("~/") ? *home + text.substr(1) : text;
    return !value.empty();
  };
  return scalar_field("one path or name", read, [&value] { return in_quotes(value); });
}

Field field(ByteCount& value) {
  const auto read = [&value](const std::string& text) {
    value.bytes = parse_bytes(text).value_or(0);
    return value.bytes > 0;
  };
  return scalar_field("a size such as 80GiB or 500MB", read, [&value] { return std::to_string(value.bytes); });
}

Field field(ShardScope& value) {
  using Kind = ShardScope::Kind;
  const auto read = [&value](const std::string& text) {
    value = {.kind = text == "all"    ? Kind::all
                     : text == "node" ? Kind::node
                                      : Kind::ranks,
             .ranks = parse_integer(text).value_or(0)};
    return value.kind != Kind::ranks || value.ranks > 0;
  };
  return scalar_field("all, node or a number of ranks", read, [&value] {
    return value.kind == Kind::all ? "all" : value.kind == Kind::node ? "node" : std::to_string(value.ranks);
  });
}

Field choice_field(const std::vector<std::string>& names, const std::function<std::size_t()>& get,
                   const std::function<void(std::size_t)>& set) {
  const auto read = [names, set](const std::string& text) {
    const auto found = std::ranges::find(names, lower_case(text));
    if (found != names.end()) set(found - names.begin());
    return found != names.end();
  };
  return scalar_field("one of " + join(names, ", "), read, [names, get] { return names[get()]; });
}

}  // namespace keel
