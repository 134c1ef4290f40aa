#include "base/text.h"
#include "data/jinja/syntax/parser.h"

namespace keel::jinja {
namespace {

constexpr int deepest_nesting = 100;
constexpr int tallest_node = 400;

struct OperatorSpelling {
  std::string_view spelling;
  Operator operation;
  int level;  ///< Higher binds tighter.
};

constexpr int comparison_level = 0;
constexpr int highest_level = 4;
constexpr OperatorSpelling operator_spellings[]{
    {"==", Operator::equal, 0},      {"!=", Operator::unequal, 0},
    {"<", Operator::less, 0},        {"<=", Operator::less_or_equal, 0},
    {">", Operator::greater, 0},     {">=", Operator::greater_or_equal, 0},
    {"in", Operator::in, 0},         {"not", Operator::not_in, 0},
    {"+", Operator::add, 1},         {"-", Operator::subtract, 1},
    {"~", Operator::concatenate, 2}, {"*", Operator::multiply, 3},
    {"/", Operator::divide, 3},      {"//", Operator::floor_divide, 3},
    {"%", Operator::remainder, 3},   {"**", Operator::power, 4},
};

const OperatorSpelling* find_operator(const Token& token, int level) {
  for (const OperatorSpelling& entry : operator_spellings) {
    if (entry.level == level && entry.spelling == token.spelling) return &entry;
  }
  return nullptr;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : parser_(parser) {
  if (++parser.nesting_ > deepest_nesting) throw at_line("it is nested too deeply", parser.peek().line);
}

const Token& ExpressionParser::take() {
  if (peek().kind == Token::Kind::end) throw unexpected();
  return tokens_[next_++];
}

bool ExpressionParser::take_if(std::string_view spelling) {
  const bool is_there = is_next(spelling);
  if (is_there) take();
  return is_there;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!take_if(spelling)) throw unexpected();
}

const Token& ExpressionParser::expect(Token::Kind kind) {
  if (peek().kind != kind) throw unexpected();
  return take();
}

Error ExpressionParser::unexpected() const {
  const Token& token = peek();
  if (token.kind == Token::Kind::end) return at_line("it ends inside a block", token.line);
  const std::string what = !token.spelling.empty()               ? fmt::format("'{}'", printable(token.spelling))
                           : token.kind == Token::Kind::constant ? "constant"
                                                                 : "end of a tag";
  return at_line("it has an unexpected " + what, token.line);
}

Node ExpressionParser::node_of(Kind kind, Nodes children, Value value) const {
  Node made{.kind = kind, .line = tokens_[next_ == 0 ? 0 : next_ - 1].line, .value = std::move(value)};
  for (const Node& child : children) made.height = std::max(made.height, child.height + 1);
  if (made.height > tallest_node) throw at_line("it is nested too deeply", made.line);
  made.children = std::move(children);
  return made;
}

Node ExpressionParser::expressions(bool allows_conditional) {
  Nodes items;
  do {
    const bool is_over = peek().kind == Token::Kind::print_end || peek().kind == Token::Kind::block_end || is_next(")");
    if (is_over && !items.empty()) break;
    items.push_back(allows_conditional ? expression() : disjunction());
    if (items.size() == 1 && !is_next(",")) return std::move(items[0]);
  } while (take_if(","));
  return node_of(Kind::tuple, std::move(items));
}

Node ExpressionParser::expression() {
  const Nesting nesting(*this);
  Node result = disjunction();
  while (take_if("if")) {
    Node condition = disjunction();
    Node otherwise = take_if("else") ? expression() : Node();
    result = node(Kind::conditional, std::move(condition), std::move(result), std::move(otherwise));
  }
  return result;
}

Node ExpressionParser::disjunction() {
  Node result = conjunction();
  while (take_if("or")) result = node(Kind::disjunction, std::move(result), conjunction());
  return result;
}

Node ExpressionParser::conjunction() {
  Node result = negation();
  while (take_if("and")) result = node(Kind::conjunction, std::move(result), negation());
  return result;
}

Node ExpressionParser::negation() {
  if (!take_if("not")) return calculation(comparison_level);
  const Nesting nesting(*this);
  return node(Kind::negation, negation());
}

Node ExpressionParser::calculation(int level) {
  if (level > highest_level) return unary(true);
  Nodes operands;
  operands.push_back(calculation(level + 1));
  while (const OperatorSpelling* found = find_operator(peek(), level)) {
    take();
    if (found->operation == Operator::not_in) expect("in");
    operands.push_back(calculation(level + 1));
    operands.back().joined_by = found->operation;
  }
  if (operands.size() == 1) return std::move(operands[0]);
  return node_of(level == comparison_level ? Kind::comparison : Kind::calculation, std::move(operands));
}

Node ExpressionParser::unary(bool takes_filters) {
  Node result;
  if (is_next("-") || is_next("+")) {
    const Nesting nesting(*this);
    const Kind kind = take().spelling == "-" ? Kind::negative : Kind::positive;
    result = node(kind, unary(false));
  } else {
    result = postfix(primary());
  }
  while (takes_filters) {
    if (take_if("|")) {
      result = filter(std::move(result));
    } else if (take_if("is")) {
      result = test(std::move(result));
    } else if (is_next("(")) {
      result = node_of(Kind::call, with_arguments(std::move(result)));
    } else {
      break;
    }
  }
  return result;
}

Node ExpressionParser::primary() {
  if (take_if("true") || take_if("True")) return leaf(Kind::constant, boolean(true));
  if (take_if("false") || take_if("False")) return leaf(Kind::constant, boolean(false));
  if (take_if("none") || take_if("None")) return leaf(Kind::constant, none());
  if (peek().kind == Token::Kind::name) return leaf(Kind::name, expect_name());
  if (take_if("[")) return collection(Kind::list, "]");
  if (take_if("{")) return collection(Kind::dict, "}");
  if (take_if("(")) {
    Node inside = is_next(")") ? node(Kind::tuple) : expressions();
    expect(")");
    return inside;
  }
  const Value first = expect(Token::Kind::constant).value;
  if (!first.is_text()) return leaf(Kind::constant, first);
  std::string joined = first.as_text();
  while (peek().kind == Token::Kind::constant && peek().value.is_text()) joined += take().value.as_text();
  return leaf(Kind::constant, text(std::move(joined)));
}

Node ExpressionParser::collection(Kind kind, std::string_view closing) {
  Nodes items;
  while (!take_if(closing)) {
    items.push_back(expression());
    if (kind == Kind::dict) {
      expect(":");
      items.push_back(expression());
    }
    if (!is_next(closing)) expect(",");
  }
  return node_of(kind, std::move(items));
}

Node ExpressionParser::postfix(Node subject) {
  while (true) {
    if (take_if("[")) {
      subject = subscript(std::move(subject));
    } else if (is_next("(")) {
      subject = node_of(Kind::call, with_arguments(std::move(subject)));
    } else if (!take_if(".")) {
      return subject;
    } else if (peek().value.is_integer()) {
      subject = node(Kind::item, std::move(subject), primary());
    } else {
      subject = node(Kind::attribute, std::move(subject));
      subject.value = expect_name();
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return is_next(":") || is_next("]") ? leaf(Kind::constant, none()) : expression(); };
  if (is_next("]")) throw unexpected();
  Nodes parts;
  parts.push_back(std::move(subject));
  parts.push_back(bound());
  const bool is_slice = take_if(":");
  if (is_slice) {
    parts.push_back(bound());
    parts.push_back(take_if(":") ? bound() : leaf(Kind::constant, none()));
  }
  expect("]");
  return node_of(is_slice ? Kind::slice : Kind::item, std::move(parts));
}

ExpressionParser::Nodes ExpressionParser::with_arguments(Node subject) {
  Nodes all;
  all.push_back(std::move(subject));
  if (!take_if("(")) return all;
  while (!take_if(")")) {
    if (is_next("*") || is_next("**")) {
      const Kind kind = take().spelling == "*" ? Kind::spread : Kind::spread_named;
      all.push_back(node(kind, expression()));
    } else if (peek(1).spelling == "=") {
      Value name = expect_name();
      take();
      all.push_back(node(Kind::keyword, expression()));
      all.back().value = std::move(name);
    } else {
      all.push_back(expression());
    }
    if (!is_next(")")) expect(",");
  }
  return all;
}

Node ExpressionParser::filter(Node subject) {
  Value name = expect_name();
  Node result = node_of(Kind::filter, with_arguments(std::move(subject)), std::move(name));
  result.builtin = find_filter(result.name());
  return result;
}

Node ExpressionParser::test(Node subject) {
  const bool is_negated = take_if("not");
  Value name = expect_name();
  const bool is_word = peek().kind == Token::Kind::name && !is_next("else") && !is_next("or") && !is_next("and");
  const bool has_bare_argument = is_word || peek().kind == Token::Kind::constant || is_next("[") || is_next("{");
  Nodes parts = with_arguments(std::move(subject));
  if (has_bare_argument) parts.push_back(postfix(primary()));
  Node result = node_of(Kind::test, std::move(parts), std::move(name));
  result.builtin = find_test(result.name());
  return is_negated ? node(Kind::negation, std::move(result)) : std::move(result);
}

}  // namespace keel::jinja
