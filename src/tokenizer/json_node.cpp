#include "tokenizer/json_node.h"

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

// Searching on failure spares every node the cost of carrying its path.
std::optional<std::string> path_between(const Json& from, const Json& to) {
  if (&from == &to) return "";
  if (!from.is_structured()) return std::nullopt;
  std::size_t index = 0;
  for (auto child = from.begin(); child != from.end(); ++child, ++index) {
    if (const auto rest = path_between(*child, to)) {
      return from.is_array() ? fmt::format("[{}]{}", index, *rest) : "." + printable(child.key()) + *rest;
    }
  }
  return std::nullopt;
}

}  // namespace

JsonDocument::JsonDocument(std::string_view text, std::string origin)
    : origin_(std::move(origin)), root_(std::make_unique<const Json>(parse_json_object(text, origin_))) {}

JsonDocument::~JsonDocument() = default;

bool JsonNode::is_text() const { return value_->is_string(); }

bool JsonNode::is_object() const { return value_->is_object(); }

bool JsonNode::has(std::string_view key) const { return value_->contains(key); }

std::optional<JsonNode> JsonNode::find(std::string_view key) const {
  expect(is_object(), "an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return JsonNode(*document_, *member);
}

JsonNode JsonNode::at(std::string_view key) const {
  const auto member = find(key);
  if (!member) malformed(fmt::format("\"{}\" is missing", printable(key)));
  return *member;
}

std::vector<std::pair<std::string_view, JsonNode>> JsonNode::members() const {
  expect(is_object(), "an object");
  std::vector<std::pair<std::string_view, JsonNode>> members;
  members.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, JsonNode(*document_, value));
  }
  return members;
}

std::vector<JsonNode> JsonNode::items() const {
  expect(value_->is_array(), "an array");
  std::vector<JsonNode> items;
  items.reserve(value_->size());
  for (const Json& item : value_->get_ref<const Json::array_t&>()) items.emplace_back(*document_, item);
  return items;
}

std::string_view JsonNode::text() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string_view JsonNode::character() const {
  expect(!text().empty() && character_at(text(), 0).size == text().size(), "one character");
  return text();
}

double JsonNode::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::int32_t JsonNode::index() const {
  expect(value_->is_number_unsigned() && number() <= std::numeric_limits<std::int32_t>::max(),
         "a whole number from 0 to 2147483647");
  return static_cast<std::int32_t>(number());
}

bool JsonNode::flag(std::string_view key, bool fallback) const {
  const auto member = find(key);
  if (!member) return fallback;
  member->expect(member->value_->is_boolean(), "true or false");
  return member->value_->get<bool>();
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
  const std::string path = path_between(*document_->root_, *value_).value_or("");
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
