#pragma once

#include <cstdint>
#include <optional>
#include <string>

// Numbers and truth values, in all the spellings that config files use.
namespace keel {

std::string lower_case(std::string text);

/// Also takes "1_000", "1e3" and "10.0".
std::optional<std::int64_t> parse_integer(const std::string& text);
/// Only finite numbers.
std::optional<double> parse_real(const std::string& text);
/// true, yes or on, and their opposites, in any case.
std::optional<bool> parse_flag(const std::string& text);

/// The shortest text that reads back as the same number, in any YAML reader.
std::string show_real(double value);

}  // namespace keel
