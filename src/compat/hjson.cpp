#include "compat/hjson.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"

namespace keel {
namespace {

constexpr int most_depth = 100;

class Parser {
 public:
  Parser(std::string_view text, std::string origin) : rest_(text), origin_(std::move(origin)) {}

  Node parse() {
    Node root = value(0);
    skip_space();
    if (!rest_.empty()) throw fault(fmt::format("`{}` follows the end of the object", printable(rest_, 20)));
    return root;
  }

  bool opens_like_json() {
    skip_space();
    if (!take('{')) return false;
    const int line = line_;
    skip_space();
    return rest_.starts_with('"') || line_ > line;
  }

 private:
  Error fault(const std::string& what) const {
    return bad_input("{}:{}: this is not valid JSON: {}. Check the quotes and brackets there.", origin_, line_, what);
  }

  std::string_view advance(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    for (std::size_t i = 0; i < taken.size(); ++i)
      line_ += taken[i] == '\n' || (taken[i] == '\r' && rest_.substr(i + 1, 1) != "\n") ? 1 : 0;
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool take(char letter) { return rest_.starts_with(letter) && !advance(1).empty(); }

  void skip_space() {
    for (std::size_t before = 0; before != rest_.size();) {
      before = rest_.size();
      advance(rest_.find_first_not_of(" \t\r\n"));
      if (rest_.starts_with("\xC2\xA0")) advance(2);
      if (rest_.starts_with('#') || rest_.starts_with("//")) advance(rest_.find_first_of("\r\n"));
      if (rest_.starts_with("/*")) advance(std::min(rest_.find("*/", 2), rest_.size()) + 2);
    }
  }

  Node value(int depth) {
    skip_space();
    if (depth > most_depth) throw fault(fmt::format("it nests deeper than {} levels", most_depth));
    if (rest_.empty() || rest_.find_first_of(",:]}") == 0) throw fault("a value is missing");
    const int line = line_;
    Node node = take('{')       ? members(Node::map(), '}', depth)
                : take('[')     ? members(Node::list(), ']', depth)
                : is_at_quote() ? Node::string(quoted())
                                : bare();
    node.line = line;
    return node;
  }

  Node members(Node parent, char closer, int depth) {
    for (skip_space(); !take(closer); skip_space()) {
      if (rest_.empty()) throw fault(fmt::format("it ends before a closing `{}`", closer));
      if (parent.is_map() && parent.items.size() >= most_keys)
        throw fault(fmt::format("a section has over {} keys", most_keys));
      const int line = line_;
      const std::string name = parent.is_map() ? key() : "";
      if (const Node* earlier = parent.find(name))
        throw bad_input("{0}:{1}: `{2}` is already set at {0}:{3}. Keep one.", origin_, line, printable(name),
                        earlier->line);
      Node& member = parent.items.emplace_back(value(depth + 1));
      member.key = name;
      member.line = line;
      skip_space();
      take(',');
    }
    return parent;
  }

  std::string key() {
    std::string name = is_at_quote() ? quoted() : std::string(advance(rest_.find_first_of(" \t\r\n:,[]{}")));
    skip_space();
    if (!take(':')) throw fault(fmt::format("a colon must follow `{}`", printable(name, 40)));
    return name;
  }

  bool is_at_quote() const { return rest_.find_first_of("\"'") == 0; }

  std::string quoted() {
    const char quote = advance(1)[0];
    std::string json = "\"";
    while (!take(quote)) {
      if (rest_.empty() || rest_.find_first_of("\r\n") == 0) throw fault("a quote is not closed");
      const std::string_view piece = advance(rest_.starts_with('\\') ? 2 : 1);
      json += piece == "\\'" ? "'" : piece == "\"" ? "\\\"" : piece == "\t" ? "\\t" : piece;
    }
    const auto decoded = nlohmann::json::parse(json + '"', nullptr, /*allow_exceptions=*/false);
    if (!decoded.is_string()) throw fault("a text holds a backslash that starts no escape");
    return decoded;
  }

  /// A number or a keyword ends at a comma, a bracket or a comment. Any other text takes the rest of its line.
  Node bare() {
    const std::string word(rest_.substr(0, rest_.find_first_of(" \t\r\n,]}#/")));
    if (word == "null" || word == "true" || word == "false" || parse_real(word)) {
      advance(word.size());
      return word == "null" ? Node() : Node::scalar(word);
    }
    const std::string_view line = advance(rest_.find_first_of("\r\n"));
    return Node::string(std::string(line.substr(0, line.find_last_not_of(" \t") + 1)));
  }

  std::string_view rest_;
  std::string origin_;
  int line_ = 1;
};

}  // namespace

Node parse_hjson(std::string_view text, const std::string& origin) { return Parser(text, origin).parse(); }

bool looks_like_json(std::string_view text) { return Parser(text, "").opens_like_json(); }

}  // namespace keel
