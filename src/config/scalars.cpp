#include "config/scalars.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cmath>

namespace keel {
namespace {

template <typename Number>
std::optional<Number> parse_exactly(std::string text) {
  std::erase(text, '_');
  if (text.starts_with('+')) text.erase(0, 1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::optional<std::int64_t> parse_integer(const std::string& text) {
  if (const auto integer = parse_exactly<std::int64_t>(text)) return integer;
  const auto real = parse_real(text);
  if (!real || std::abs(*real) > 0x1p53 || *real != std::floor(*real)) return std::nullopt;
  return static_cast<std::int64_t>(*real);
}

std::optional<double> parse_real(const std::string& text) {
  const auto real = parse_exactly<double>(text);
  return real && std::isfinite(*real) ? real : std::nullopt;
}

std::optional<bool> parse_flag(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

std::string show_real(double value) {
  // YAML 1.1 readers take "1e-05" for text, and "1.0e-05" for a number.
  std::string text = fmt::format("{}", value);
  const std::size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) text.insert(exponent, ".0");
  return text;
}

}  // namespace keel
