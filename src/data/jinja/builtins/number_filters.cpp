#include <charconv>
#include <cmath>
#include <cstdlib>

#include "data/jinja/builtins/builtin.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/operators.h"

namespace keel::jinja {
namespace {

/// The text without what Python allows around a number's digits and between them.
std::string bare_number(std::string_view written) {
  written = strip_spaces(written);
  if (written.starts_with('+') && !written.starts_with("+-")) written.remove_prefix(1);
  const auto has_digit_at = [&](std::size_t at) {
    return at < written.size() && written[at] >= '0' && written[at] <= '9';
  };
  std::string bare;
  for (std::size_t at = 0; at < written.size(); ++at) {
    if (written[at] != '_' || at == 0 || !has_digit_at(at - 1) || !has_digit_at(at + 1)) bare += written[at];
  }
  return bare;
}

/// Python's float(), or nothing where it raises an error that the filters catch.
std::optional<double> real_from(const Value& value) {
  if (value.is_number() || value.is_undefined()) return value.as_real();
  if (!value.is_text()) return std::nullopt;
  const std::string bare = bare_number(value.as_text());
  double number = 0;
  const auto [end, error] = std::from_chars(bare.data(), bare.data() + bare.size(), number);
  if (bare.empty() || end != bare.data() + bare.size()) return std::nullopt;
  return error == std::errc() ? number : std::strtod(bare.c_str(), nullptr);
}

std::optional<Value> integer_from_text(const std::string& written, std::int64_t base) {
  if (base < 2 || base > 36) return std::nullopt;
  std::string bare = bare_number(written);
  const std::size_t sign = bare.starts_with('-') ? 1 : 0;
  const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
  if (recase(bare.substr(sign, prefix.size()), Casing::lower) == prefix) bare.erase(sign, prefix.size());
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(bare.data(), bare.data() + bare.size(), number, static_cast<int>(base));
  if (bare.empty() || end != bare.data() + bare.size()) return std::nullopt;
  if (error != std::errc() && base != 10) throw bad_input("an integer is too large");
  return error == std::errc() ? integer(number) : integer_from_digits(bare);
}

Value filter_int(Call& call) {
  if (call.subject.is_integer()) return truncated(call.subject);
  if (call.subject.is_text()) {
    if (const auto number = integer_from_text(call.subject.as_text(), call.integer_or(1, 10))) return *number;
  }
  const std::optional<double> number = real_from(call.subject);
  return number && std::isfinite(*number) ? truncated(real(*number)) : call.get(0, integer(0));
}

Value filter_float(Call& call) {
  const std::optional<double> number = real_from(call.subject);
  return number ? real(*number) : call.get(0, real(0));
}

Value filter_abs(Call& call) {
  if (!call.subject.is_integer()) return real(std::fabs(call.subject.as_real()));
  return call.subject.as_real() < 0 ? negated(call.subject) : truncated(call.subject);
}

Value filter_round(Call& call) {
  const int digits = static_cast<int>(std::clamp<std::int64_t>(call.integer_or(0, 0), -300, 300));
  const std::string method = call.has(1) ? call[1].as_text() : "common";
  const double number = call.subject.as_real();
  const double scale = std::pow(10.0, digits);
  if (method == "ceil") return real((std::ceil(number * scale) + 0.0) / scale);
  if (method == "floor") return real(std::floor(number * scale) / scale);
  if (method != "common") throw bad_input("'round' needs the method common, ceil or floor");
  if (digits >= 0 && call.subject.is_integer()) return truncated(call.subject);
  // Printing rounds the exact value, as Python does.
  if (digits >= 0) return real(std::strtod(fmt::format("{:.{}f}", number, digits).c_str(), nullptr));
  const double unit = std::pow(10.0, -digits);
  const Value rounded = real(std::nearbyint(number / unit) * unit);
  return call.subject.is_integer() ? truncated(rounded) : rounded;
}

constexpr Builtin number_filter_table[]{
    {"int", "default base", 0, filter_int},
    {"float", "default", 0, filter_float},
    {"abs", "", 0, filter_abs},
    {"round", "precision method", 0, filter_round},
};

}  // namespace

std::span<const Builtin> number_filters() { return number_filter_table; }

}  // namespace keel::jinja
