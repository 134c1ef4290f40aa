#include "data/jinja/syntax.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/text_stream.h"

namespace keel::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int max_depth = 200;
constexpr std::size_t nowhere = std::string_view::npos;

struct Token {
  enum class Type { output, text, number, word, symbol, end };
  Type type;
  std::string text;
};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Applies `trim_blocks` and `lstrip_blocks`.
class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      const std::size_t tag = std::min({rest_.find("{{"), rest_.find("{%"), rest_.find("{#"), rest_.size()});
      std::string_view output = rest_.substr(0, tag);
      rest_.remove_prefix(tag);
      const char kind = rest_.empty() ? '{' : rest_[1];
      rest_.remove_prefix(std::min<std::size_t>(2, rest_.size()));
      if (take("-")) {
        output = trim_end(output);
      } else if (!take("+") && kind != '{') {
        output = without_indent(output);
      }
      if (!output.empty()) tokens_.push_back({Token::Type::output, std::string(output)});
      if (kind == '#') {
        rest_.remove_prefix(std::min({rest_.find("#}"), rest_.find("-#}"), rest_.size()}));
        if (!take_close("#}")) throw bad_input("a comment is not closed");
      } else if (!rest_.empty()) {
        read_tag(kind == '{' ? "{{" : "{%", kind == '{' ? "}}" : "%}");
      }
    }
    tokens_.push_back({Token::Type::end});
    return std::move(tokens_);
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string_view without_indent(std::string_view output) const {
    const std::string_view kept = output.substr(0, output.find_last_not_of(" \t") + 1);
    const std::size_t end = kept.data() + kept.size() - source_.data();
    return end == 0 || source_[end - 1] == '\n' ? kept : output;
  }

  bool take_close(const std::string& close) {
    if (take("-" + close)) {
      rest_ = trim_start(rest_);
      return true;
    }
    if (take("+" + close)) return true;
    if (!take(close)) return false;
    if (close != "}}") take("\n");
    return true;
  }

  void read_tag(const std::string& open, const std::string& close) {
    tokens_.push_back({Token::Type::symbol, open});
    for (int braces = 0; rest_ = trim_start(rest_), braces > 0 || !take_close(close);) {
      if (rest_.empty()) throw bad_input("a `{}` is not closed", open);
      const char first = rest_[0];
      if (first == '"' || first == '\'') {
        tokens_.push_back({Token::Type::text, take_string()});
        continue;
      }
      braces += first == '{' ? 1 : first == '}' ? -1 : 0;
      std::size_t size =
          std::ranges::find_if_not(rest_, is_digit(first) ? is_digit : is_word_character) - rest_.begin();
      const auto type = size == 0 ? Token::Type::symbol : is_digit(first) ? Token::Type::number : Token::Type::word;
      if (size == 0) size = std::ranges::count(Words{"==", "!=", "<=", ">=", "//"}, rest_.substr(0, 2)) + 1;
      tokens_.push_back({type, std::string(rest_.substr(0, size))});
      rest_.remove_prefix(size);
    }
    tokens_.push_back({Token::Type::symbol, close});
  }

  std::string take_string() {
    constexpr std::string_view escapes = "ntr\\'\"";
    constexpr std::string_view meanings = "\n\t\r\\'\"";
    std::string text;
    for (std::size_t at = 1; at < rest_.size(); ++at) {
      if (rest_[at] == rest_[0]) {
        rest_.remove_prefix(at + 1);
        return text;
      }
      if (rest_[at] != '\\' || at + 1 == rest_.size()) {
        text += rest_[at];
      } else if (const std::size_t escape = escapes.find(rest_[++at]); escape != nowhere) {
        text += meanings[escape];
      } else if (std::string_view("abfvxuUN01234567").find(rest_[at]) != nowhere) {
        throw bad_input("it uses the escape \\{}", rest_[at]);
      } else if (rest_[at] != '\n') {
        text.append(1, '\\') += rest_[at];
      }
    }
    throw bad_input("a string is not closed");
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
};

void add(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > max_depth) throw bad_input("it nests too deeply");
  parent.children.push_back(std::move(child));
}

template <typename... Children>
Node make(Kind kind, std::string text, Children... children) {
  Node node{kind, std::move(text)};
  (add(node, std::move(children)), ...);
  return node;
}

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  /// Statements up to and including the name of a tag among `ends`, or to the end of the source if there are none.
  Node body(Words ends) {
    descend();
    Node sequence{Kind::sequence};
    while (next().type != Token::Type::end || ends.size() > 0) {
      if (next().type == Token::Type::output) {
        add(sequence, {Kind::text, tokens_[at_++].text});
      } else if (take({"{{"})) {
        add(sequence, expression());
        expect("}}");
      } else {
        expect("{%");
        if (take(ends)) break;
        add(sequence, statement());
        expect("%}");
      }
    }
    --depth_;
    return sequence;
  }

 private:
  const Token& next() const { return tokens_[at_]; }
  const std::string& taken() const { return tokens_[at_ - 1].text; }

  bool is_at(Words words, std::size_t ahead = 0) const {
    const Token& token = tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
    const bool is_syntax = token.type == Token::Type::word || token.type == Token::Type::symbol;
    return is_syntax && std::ranges::count(words, token.text) > 0;
  }

  bool take(Words words) {
    if (!is_at(words)) return false;
    ++at_;
    return true;
  }

  Error unexpected() const {
    return next().type == Token::Type::end ? bad_input("it ends inside a block")
                                           : bad_input("it has an unexpected `{}`", printable(next().text, 30));
  }

  void expect(std::string_view word) {
    if (!take({word})) throw unexpected();
  }

  std::string word() {
    if (next().type != Token::Type::word) throw unexpected();
    return tokens_[at_++].text;
  }

  void descend() {
    if (++depth_ > max_depth) throw bad_input("it nests too deeply");
  }

  Node block(Words ends) {
    expect("%}");
    return body(ends);
  }

  Node statement() {
    if (take({"if"})) return branches();
    if (take({"for"})) return loop();
    if (take({"break", "continue"})) return {Kind::jump, taken()};
    if (take({"generation"})) return block({"endgeneration"});
    if (take({"macro"})) {
      Node macro{Kind::macro, word()};
      expect("(");
      add_items(macro, ")");
      add(macro, block({"endmacro"}));
      return macro;
    }
    expect("set");
    Node target = is_at({"."}, 1) ? postfix() : names();
    return make(Kind::assignment, "", std::move(target), take({"="}) ? expression() : block({"endset"}));
  }

  Node branches() {
    descend();
    Node node = make(Kind::conditional, "", expression());
    add(node, block({"elif", "else", "endif"}));
    add(node, taken() == "elif" ? branches() : taken() == "else" ? block({"endif"}) : Node{});
    --depth_;
    return node;
  }

  Node loop() {
    Node node = make(Kind::loop, "", names());
    expect("in");
    add(node, binary(0));
    add(node, take({"if"}) ? expression() : Node{});
    add(node, block({"else", "endfor"}));
    add(node, taken() == "else" ? block({"endfor"}) : Node{});
    return node;
  }

  Node names() {
    Node first{Kind::name, word()};
    if (!is_at({","})) return first;
    Node list = make(Kind::list, "", std::move(first));
    while (take({","})) add(list, {Kind::name, word()});
    return list;
  }

  Node expression() {
    descend();
    Node node = binary(0);
    if (take({"if"})) {
      node = make(Kind::conditional, "", binary(0), std::move(node));
      add(node, take({"else"}) ? expression() : Node{});
    }
    --depth_;
    return node;
  }

  /// Operators by level, loosest first.
  bool take_operator(int level) {
    switch (level) {
      case 0:
        return take({"or"});
      case 1:
        return take({"and"});
      case 2:
        return take({"==", "!=", "<", "<=", ">", ">=", "in"}) || (is_at({"in"}, 1) && take({"not"}));
      case 3:
        return take({"+", "-"});
      case 4:
        return take({"~"});
      default:
        return take({"*", "/", "//", "%"});
    }
  }

  Node binary(int level) {
    constexpr int comparisons = 2;
    constexpr int levels = 6;
    if (level == levels) return filtered();
    int negations = 0;
    while (level == comparisons && take({"not"})) ++negations;
    Node node = binary(level + 1);
    while (take_operator(level)) {
      const bool is_not_in = taken() == "not" && take({"in"});
      node = make(Kind::operation, taken(), std::move(node));
      add(node, binary(level + 1));
      if (is_not_in) node = make(Kind::operation, "not", std::move(node));
    }
    for (; negations > 0; --negations) node = make(Kind::operation, "not", std::move(node));
    return node;
  }

  Node filtered() {
    Node node = take({"-"}) ? make(Kind::operation, "-", Node{Kind::number, "0"}, postfix()) : postfix();
    while (take({"|", "is"})) {
      const bool is_test = taken() == "is";
      const bool is_negated = is_test && take({"not"});
      node = make(is_test ? Kind::test : Kind::filter, word(), std::move(node));
      if (take({"("})) {
        add_items(node, ")");
      } else if (is_test &&
                 ((next().type != Token::Type::symbol && !is_at({"and", "or", "else", "if"})) || is_at({"["}))) {
        add(node, postfix());
      }
      if (is_negated) node = make(Kind::operation, "not", std::move(node));
    }
    return node;
  }

  Node postfix() {
    Node node = primary();
    while (take({".", "["})) {
      if (taken() == "[") {
        node = subscript(std::move(node));
      } else if (next().type == Token::Type::number) {
        node = make(Kind::item, "", std::move(node), primary());
      } else if (std::string name = word(); take({"("})) {
        node = make(Kind::method, std::move(name), std::move(node));
        add_items(node, ")");
      } else {
        node = make(Kind::item, "", std::move(node), Node{Kind::text, std::move(name)});
      }
    }
    return node;
  }

  Node subscript(Node subject) {
    const auto bound = [&] { return is_at({":", "]"}) ? Node{} : expression(); };
    Node node = make(Kind::item, "", std::move(subject), bound());
    if (take({":"})) {
      node.kind = Kind::slice;
      add(node, bound());
      add(node, take({":"}) ? bound() : Node{});
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (next().type == Token::Type::number) return {Kind::number, tokens_[at_++].text};
    Node node{Kind::list};
    if (next().type == Token::Type::text) {
      for (node.kind = Kind::text; next().type == Token::Type::text;) node.text += tokens_[at_++].text;
    } else if (take({"["})) {
      add_items(node, "]");
    } else if (take({"{"})) {
      node.kind = Kind::map;
      add_items(node, "}");
    } else if (take({"("})) {
      add_items(node, ")");
      const Token& last = tokens_[at_ - 2];
      const bool is_tuple = node.children.size() != 1 || (last.type == Token::Type::symbol && last.text == ",");
      if (!is_tuple) return std::move(node.children[0]);
    } else {
      node = {Kind::name, word()};
      if (!take({"("})) return node;
      node.kind = Kind::call;
      add_items(node, ")");
    }
    return node;
  }

  void add_items(Node& parent, std::string_view close) {
    while (!take({close})) {
      if (is_at({"="}, 1)) {
        Node keyword{Kind::keyword, word()};
        expect("=");
        add(keyword, expression());
        add(parent, std::move(keyword));
      } else {
        add(parent, expression());
      }
      if (parent.kind == Kind::map) {
        expect(":");
        add(parent, expression());
      }
      if (!is_at({close})) expect(",");
    }
  }

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  std::string text(source);
  for (std::size_t at = 0; (at = text.find("\r\n", at)) != nowhere;) text.erase(at, 1);
  if (text.ends_with('\n')) text.pop_back();
  return Parser(Lexer(text).run()).body({});
}

}  // namespace keel::jinja
