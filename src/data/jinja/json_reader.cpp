#include <simdjson.h>

#include <cstdlib>
#include <limits>

#include "data/jinja/json.h"
#include "data/jinja/python/objects.h"

namespace keel::jinja {
namespace {

Value read_json_number(simdjson::ondemand::value json, std::string_view token) {
  const std::string_view magnitude = token.substr(token.starts_with('-') ? 1 : 0);
  const bool is_whole = !magnitude.empty() && magnitude.find_first_not_of("0123456789") == magnitude.npos;
  if (is_whole && (magnitude == "0" || magnitude[0] != '0')) return integer_from_digits(token);
  return real(json.get_double());
}

// The on-demand parser shows a number's text, so integers of any length are kept, and so are Python's NaN and Infinity.
Value read_json(simdjson::ondemand::value json, int depth) {
  if (depth > deepest_value) throw bad_input("it is nested too deeply");
  std::string_view token = json.raw_json_token();
  token = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
  if (token == "NaN") return real(std::numeric_limits<double>::quiet_NaN());
  if (token == "Infinity" || token == "-Infinity") return real(std::strtod(std::string(token).c_str(), nullptr));
  if (token == "null") return none();
  if (token == "true" || token == "false") return boolean(token == "true");
  if (token.starts_with('"')) return text(std::string(json.get_string().value()));
  if (token.starts_with('[')) {
    Values items;
    for (auto item : json.get_array()) items.push_back(read_json(item.value(), depth + 1));
    return list(std::move(items));
  }
  if (!token.starts_with('{')) return read_json_number(json, token);
  Members members;
  for (auto field : json.get_object()) {
    std::string key(field.unescaped_key().value());
    members.emplace_back(std::move(key), read_json(field.value().value(), depth + 1));
  }
  return dict(std::move(members));
}

}  // namespace

Value from_json(std::string_view json) {
  // Inside a list, a lone scalar is read as any other.
  std::string wrapped;
  wrapped.reserve(json.size() + 2 + simdjson::SIMDJSON_PADDING);
  wrapped.append("[").append(json).append("]");
  try {
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document document = parser.iterate(wrapped.data(), wrapped.size(), wrapped.capacity());
    const Value all = read_json(document.get_value(), 0);
    if (all.items().size() != 1 || !document.at_end()) throw bad_input("it is not one JSON value");
    return all.items()[0];
  } catch (const simdjson::simdjson_error&) {
    throw bad_input("it is not valid JSON");
  }
}

Value from_json(simdjson::dom::element element) {
  if (element.is_string()) return text(std::string(element.get_string().value_unsafe()));
  if (element.is_array()) {
    const simdjson::dom::array array = element.get_array().value_unsafe();
    Values items;
    items.reserve(array.size());
    for (const simdjson::dom::element item : array) items.push_back(from_json(item));
    return list(std::move(items));
  }
  if (element.is_object()) {
    const simdjson::dom::object object = element.get_object().value_unsafe();
    Members members;
    members.reserve(object.size());
    for (const auto field : object) members.emplace_back(field.key, from_json(field.value));
    return dict(std::move(members));
  }
  if (element.is_bool()) return boolean(element.get_bool().value_unsafe());
  if (element.is_int64()) return integer(element.get_int64().value_unsafe());
  if (element.is_uint64()) return wide_integer(element.get_uint64().value_unsafe());
  if (element.is_bigint()) return integer_from_digits(element.get_bigint().value_unsafe());
  return element.is_null() ? none() : real(element.get_double().value());
}

}  // namespace keel::jinja
