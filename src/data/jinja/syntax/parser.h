#pragma once

#include "data/jinja/syntax/lexer.h"
#include "data/jinja/syntax/node.h"

namespace keel::jinja {

/// Reads expressions, with Jinja's precedence. The statements' parser builds on it.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::string_view source) : tokens_(tokenize(source)) {}

 protected:
  using Kind = Node::Kind;
  using Nodes = std::vector<Node>;

  /// Keeps the parser's recursion within the stack.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take();
  /// Of a name or a symbol.
  bool is_next(std::string_view spelling) const { return peek().spelling == spelling; }
  bool take_if(std::string_view spelling);
  void expect(std::string_view spelling);
  const Token& expect(Token::Kind kind);
  Value expect_name() { return text(expect(Token::Kind::name).spelling); }
  [[nodiscard]] Error unexpected() const;

  Node node_of(Kind kind, Nodes children, Value value = {}) const;
  template <typename... Children>
  Node node(Kind kind, Children... children) const {
    Nodes all;
    (all.push_back(std::move(children)), ...);
    return node_of(kind, std::move(all));
  }
  Node leaf(Kind kind, Value value) const { return node_of(kind, {}, std::move(value)); }

  Node expression();
  /// An expression with no `if`.
  Node disjunction();
  /// One expression, or a tuple of them with no brackets.
  Node expressions(bool allows_conditional = true);
  /// One filter, from its name on.
  Node filter(Node subject);

 private:
  Node conjunction();
  Node negation();
  Node calculation(int level);
  Node unary(bool takes_filters);
  Node primary();
  Node collection(Kind kind, std::string_view closing);
  Node postfix(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  /// The subject, and then the arguments in brackets if there are any.
  Nodes with_arguments(Node subject);

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace keel::jinja
