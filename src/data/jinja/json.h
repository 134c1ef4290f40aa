#pragma once

#include <optional>

#include "data/jinja/value.h"

namespace simdjson::dom {
class element;
}

namespace keel::jinja {

/// As Python's json.loads. Malformed text is bad input.
Value from_json(std::string_view json);
Value from_json(simdjson::dom::element element);

/// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style = {});

}  // namespace keel::jinja
