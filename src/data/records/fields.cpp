#include "data/records/fields.h"

#include <cmath>

namespace keel::records {

std::string shown(dom::element value) { return printable(simdjson::minify(value), 40); }

std::string_view string_of(const Field& field) {
  std::string_view text;
  if (field.value->get(text) != simdjson::SUCCESS) {
    throw bad_input("\"{}\" is {}, not a string. Correct or remove the record.", field.name, shown(*field.value));
  }
  return text;
}

std::string text_of(const Field& field) {
  if (!field.is_given()) return "";
  const dom::element value = *field.value;
  if (value.is_bool()) return value.get_bool().value_unsafe() ? "True" : "False";
  return value.is_string() || value.is_array() || value.is_object() ? std::string(string_of(field))
                                                                    : simdjson::minify(value);
}

std::optional<bool> truth_of(const Field& field) {
  if (!field.is_given() || field.value->is_array() || field.value->is_object()) return std::nullopt;
  const std::string text = lower_case(text_of(field));
  if (text == "true" || text == "1" || text == "1.0") return true;
  if (text == "false" || text == "0" || text == "0.0") return false;
  return std::nullopt;
}

dom::array list_of(const Field& field, std::string_view of_what, dom::parser& cells) {
  dom::array array;
  std::string_view cell;
  if (field.value->get(array) == simdjson::SUCCESS) return array;
  if (field.value->get(cell) == simdjson::SUCCESS &&
      cells.parse(cell.data(), cell.size()).get(array) == simdjson::SUCCESS)
    return array;
  throw bad_input(
      "\"{}\" is {}, not a list of {}. {}.", field.name, shown(*field.value), of_what,
      cell.starts_with('[') ? "Write it as JSON, with double quotes and commas" : "Correct or remove the record");
}

bool holds_something(const Field& field) {
  if (!field.is_given()) return false;
  if (field.value->is_array()) return field.value->get_array().size() > 0;
  const std::string json = simdjson::minify(*field.value);
  return json != "{}" && json != R"("")" && json != R"("[]")" && json != "false";
}

std::optional<std::int64_t> whole_number(dom::element element) {
  if (element.is_int64()) return element.get_int64().value_unsafe();
  double real = 0;
  if (element.get(real) != simdjson::SUCCESS || std::trunc(real) != real || std::abs(real) > 0x1p53)
    return std::nullopt;
  return static_cast<std::int64_t>(real);
}

}  // namespace keel::records
