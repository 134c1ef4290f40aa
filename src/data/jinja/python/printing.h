#pragma once

#include "data/jinja/python/budget.h"

namespace keel::jinja {

/// Python's str().
void append_text(std::string& out, const Value& value);
std::string to_text(const Value& value);
/// The same as a value. Markup stays markup.
Value as_text_value(const Value& value);

/// Python's repr().
std::string to_repr(const Value& value);

/// Markup. What was not markup already has its HTML escaped.
Value escaped(const Value& value);

/// `pattern % arguments`.
Value format_with_percent(const Value& pattern, const Value& arguments, Budget& budget);
/// `pattern.format(...)`.
Value format_with_braces(const Value& pattern, const Values& positional, const Members& named, Budget& budget);

/// Pads to `width` characters. `alignment` is '<', '>' or '^', which puts an odd space on the right.
std::string padded(std::string_view text, std::int64_t width, char alignment, std::string_view fill, Budget& budget);

}  // namespace keel::jinja
