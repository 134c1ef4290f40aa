#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel::tokenizer {

class JsonDocument;

/// A checked view of one value in a JsonDocument. Asking for what the value is not throws bad input
/// that names the file and the place in it.
class JsonNode {
 public:
  /// The bytes of a simdjson element, which keep that library's costly header out of this one.
  using Handle = std::array<std::size_t, 2>;

  JsonNode(const JsonDocument& document, Handle value) : document_(&document), value_(value) {}

  bool is_text() const;
  bool is_object() const;
  /// Whether the member exists, even as null.
  bool has(std::string_view key) const;
  /// The member, unless it is missing or null.
  std::optional<JsonNode> find(std::string_view key) const;
  JsonNode at(std::string_view key) const;
  std::vector<std::pair<std::string_view, JsonNode>> members() const;
  std::vector<JsonNode> items() const;

  std::string_view text() const;
  /// A text of exactly one character.
  std::string_view character() const;
  double number() const;
  /// A whole number in [0, 2^31).
  std::int32_t index() const;
  bool flag(std::string_view key, bool fallback) const;
  /// A component's "type".
  std::string_view type() const { return at("type").text(); }

  /// Throws bad input: the file is damaged here.
  [[noreturn]] void malformed(std::string_view problem) const;
  /// Throws bad input: `name`, a `kind` of thing, is not among the `supported` ones.
  [[noreturn]] void unsupported(std::string_view kind, std::string_view name, std::string_view supported) const;

 private:
  void expect(bool holds, std::string_view wanted) const;
  std::string location() const;

  const JsonDocument* document_;
  Handle value_;
};

/// A parsed JSON object. Its nodes and their texts last as long as it does.
class JsonDocument {
 public:
  /// `origin` names the text in errors.
  JsonDocument(const std::string& text, std::string origin);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument();

  JsonNode root() const { return {*this, root_}; }

 private:
  friend class JsonNode;

  struct Storage;

  std::string origin_;
  std::unique_ptr<Storage> storage_;
  JsonNode::Handle root_{};
};

/// The component's steps in order, with each "Sequence" replaced by its members, which are under `list_key`.
std::vector<JsonNode> flatten_sequence(const std::optional<JsonNode>& component, std::string_view list_key);

}  // namespace keel::tokenizer
