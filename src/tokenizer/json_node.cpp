#include "tokenizer/json_node.h"

#include <simdjson.h>

#include <bit>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "tokenizer/unicode.h"

namespace keel::tokenizer {
namespace {

// Pre-tokenizer steps call one another, so their number bounds the depth of the stack.
constexpr std::size_t max_steps = 256;

using Element = simdjson::dom::element;

Element element_of(JsonNode::Handle handle) { return std::bit_cast<Element>(handle); }

JsonNode::Handle handle_of(Element element) { return std::bit_cast<JsonNode::Handle>(element); }

// Searching on failure spares every node the cost of carrying its path.
std::optional<std::string> path_between(Element from, JsonNode::Handle to) {
  if (handle_of(from) == to) return "";
  if (simdjson::dom::object object; from.get(object) == simdjson::SUCCESS) {
    for (const auto [key, child] : object) {
      if (const auto rest = path_between(child, to)) return "." + printable(key) + *rest;
    }
  }
  if (simdjson::dom::array array; from.get(array) == simdjson::SUCCESS) {
    std::size_t index = 0;
    for (const Element child : array) {
      if (const auto rest = path_between(child, to)) return fmt::format("[{}]{}", index, *rest);
      ++index;
    }
  }
  return std::nullopt;
}

}  // namespace

struct JsonDocument::Storage {
  simdjson::dom::parser parser;
};

JsonDocument::JsonDocument(const std::string& text, std::string origin)
    : origin_(std::move(origin)), storage_(std::make_unique<Storage>()) {
  Element value;
  simdjson::error_code error = storage_->parser.parse(text).get(value);
  // simdjson is several times faster on a large vocabulary. The other parser says where a fault
  // lies, and takes the integers of over 64 bits that transformers writes for model_max_length.
  if (error != simdjson::SUCCESS || !value.is_object()) {
    error = storage_->parser.parse(parse_json_object(text, origin_).dump()).get(value);
  }
  if (error != simdjson::SUCCESS) {
    throw bad_input("{} cannot be read: {} Check the file.", origin_, simdjson::error_message(error));
  }
  root_ = handle_of(value);
}

JsonDocument::~JsonDocument() = default;

bool JsonNode::is_text() const { return element_of(value_).is_string(); }

bool JsonNode::is_object() const { return element_of(value_).is_object(); }

bool JsonNode::has(std::string_view key) const { return element_of(value_).at_key(key).error() == simdjson::SUCCESS; }

std::optional<JsonNode> JsonNode::find(std::string_view key) const {
  expect(is_object(), "an object");
  Element member;
  if (element_of(value_).at_key(key).get(member) != simdjson::SUCCESS || member.is_null()) return std::nullopt;
  return JsonNode(*document_, handle_of(member));
}

JsonNode JsonNode::at(std::string_view key) const {
  const auto member = find(key);
  if (!member) malformed(fmt::format("\"{}\" is missing", printable(key)));
  return *member;
}

std::vector<std::pair<std::string_view, JsonNode>> JsonNode::members() const {
  expect(is_object(), "an object");
  const simdjson::dom::object object = element_of(value_);
  std::vector<std::pair<std::string_view, JsonNode>> members;
  members.reserve(object.size());
  for (const auto [key, value] : object) members.emplace_back(key, JsonNode(*document_, handle_of(value)));
  return members;
}

std::vector<JsonNode> JsonNode::items() const {
  expect(element_of(value_).is_array(), "an array");
  const simdjson::dom::array array = element_of(value_);
  std::vector<JsonNode> items;
  items.reserve(array.size());
  for (const Element item : array) items.emplace_back(*document_, handle_of(item));
  return items;
}

std::string_view JsonNode::text() const {
  expect(is_text(), "a string");
  return element_of(value_).get_string().value();
}

std::string_view JsonNode::character() const {
  expect(!text().empty() && character_at(text(), 0).size == text().size(), "one character");
  return text();
}

double JsonNode::number() const {
  expect(element_of(value_).is_number(), "a number");
  return element_of(value_).get_double().value();
}

std::int32_t JsonNode::index() const {
  expect(element_of(value_).is_uint64() && number() <= std::numeric_limits<std::int32_t>::max(),
         "a whole number from 0 to 2147483647");
  return static_cast<std::int32_t>(number());
}

bool JsonNode::flag(std::string_view key, bool fallback) const {
  const auto member = find(key);
  if (!member) return fallback;
  member->expect(element_of(member->value_).is_bool(), "true or false");
  return element_of(member->value_).get_bool().value();
}

void JsonNode::malformed(std::string_view problem) const {
  throw bad_input("{}: {}. Repair the file or fetch it again.", location(), problem);
}

void JsonNode::unsupported(std::string_view kind, std::string_view name, std::string_view supported) const {
  throw bad_input(
      "{}: the {} \"{}\" is not supported (keel reads {}). Use another tokenizer, or tokenize the data "
      "beforehand and give records with input_ids.",
      location(), kind, printable(name), supported);
}

void JsonNode::expect(bool holds, std::string_view wanted) const {
  if (!holds) malformed(fmt::format("expected {}", wanted));
}

std::string JsonNode::location() const {
  const std::string path = path_between(element_of(document_->root_), value_).value_or("");
  return path.empty() ? document_->origin_ : document_->origin_ + ": " + path.substr(1);
}

std::vector<JsonNode> flatten_sequence(const std::optional<JsonNode>& component, std::string_view list_key) {
  if (!component) return {};
  if (component->type() != "Sequence") return {*component};
  std::vector<JsonNode> steps;
  for (const JsonNode& member : component->at(list_key).items()) {
    for (const JsonNode& step : flatten_sequence(member, list_key)) steps.push_back(step);
    if (steps.size() > max_steps) component->malformed(fmt::format("it has more than {} steps", max_steps));
  }
  return steps;
}

}  // namespace keel::tokenizer
