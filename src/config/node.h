#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// A value from a config file or a command line, as it was spelt. A setting decides what type its text is.
struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;
  bool is_quoted = false;   ///< So it is text even if it reads as a number.
  std::vector<Node> items;  ///< Of a list, or the members of a map in their order.
  std::string key;          ///< Of a map's member.
  int line = 0;             ///< From 1, or 0 if it came from no file.

  static Node scalar(std::string text) { return {.kind = Kind::scalar, .text = std::move(text)}; }
  static Node string(std::string text) { return {.kind = Kind::scalar, .text = std::move(text), .is_quoted = true}; }
  static Node list(std::vector<Node> items = {}) { return {.kind = Kind::list, .items = std::move(items)}; }
  static Node map() { return {.kind = Kind::map}; }

  bool is_null() const { return kind == Kind::null; }
  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_list() const { return kind == Kind::list; }
  bool is_map() const { return kind == Kind::map; }

  /// Null if there is no such member.
  const Node* find(std::string_view name) const;
  /// Adds the member, or replaces the one of that name.
  Node& set(const std::string& name, Node value);
};

/// Far above any config's, and few enough to look keys up one by one.
constexpr std::size_t most_keys = 5000;

/// One YAML document, with anchors and merge keys resolved. `origin` names the text in errors.
Node parse_yaml(std::string text, const std::string& origin);

/// On one line. It is YAML too, in which text is always quoted and "1e-05" reads as a number.
std::string to_json(const Node& node);

/// For a message: "`1.5`", "[1, 2]", "empty" or "a section".
std::string describe(const Node& node);

}  // namespace keel
