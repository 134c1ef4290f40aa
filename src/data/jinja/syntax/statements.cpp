#include <initializer_list>

#include "base/text.h"
#include "data/jinja/syntax/parser.h"

namespace keel::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Node run() {
    Node root = scope(statements({}));
    root.has_frame = true;
    return root;
  }

 private:
  using Words = std::initializer_list<std::string_view>;

  Node scope(Node body, Node targets = {}) const { return node(Kind::scope, std::move(targets), std::move(body)); }

  /// Reads up to a tag that starts with one of `ends`, and leaves that word next.
  Node statements(Words ends) {
    const Nesting nesting(*this);
    Nodes all;
    while (ends.size() > 0 || peek().kind != Token::Kind::end) {
      const Token& token = take();
      if (token.kind == Token::Kind::data) {
        all.push_back(leaf(Kind::constant, token.value));
      } else if (token.kind == Token::Kind::print_begin) {
        all.push_back(node(Kind::print, expressions()));
        expect(Token::Kind::print_end);
      } else if (std::ranges::find(ends, peek().spelling) != ends.end()) {
        break;
      } else {
        all.push_back(statement());
        all.back().line = token.line;
        expect(Token::Kind::block_end);
      }
    }
    return node_of(Kind::sequence, std::move(all));
  }

  /// Ends the present tag first.
  Node body(Words ends) {
    take_if(":");
    expect(Token::Kind::block_end);
    return statements(ends);
  }

  Node body_and_end(std::string_view end) {
    Node inside = body({end});
    take();
    return inside;
  }

  /// A body that Jinja makes a function of, so that no `break` leads out of it.
  Node function_body(std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    Node inside = body_and_end(end);
    is_in_loop_ = was_in_loop;
    return inside;
  }

  Node statement() {
    const Token& tag = expect(Token::Kind::name);
    const std::string& word = tag.spelling;
    if (word == "if") return branches();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro") return macro_definition();
    if (word == "call") return call_block();
    if (word == "filter") return node(Kind::print, filtered_block("endfilter", true));
    if (word == "with") return with_block();
    if (word == "print") return node(Kind::print, expression());
    if (word == "generation") return node(Kind::generation, scope(function_body("endgeneration")));
    if (word == "break" && is_in_loop_) return node(Kind::break_loop);
    if (word == "continue" && is_in_loop_) return node(Kind::continue_loop);
    throw at_line(fmt::format("it has an unknown or misplaced tag '{}'", printable(word)), tag.line);
  }

  Node branches() {
    Nodes parts;
    do {
      parts.push_back(expressions(false));
      parts.push_back(body({"elif", "else", "endif"}));
    } while (take_if("elif"));
    if (take().spelling == "else") {
      parts.push_back(leaf(Kind::constant, boolean(true)));
      parts.push_back(body_and_end("endif"));
    }
    return node_of(Kind::branches, std::move(parts));
  }

  Node target() {
    const Nesting nesting(*this);
    if (take_if("(")) {
      Node inside = targets();
      expect(")");
      return inside;
    }
    if (peek(1).spelling != ".") return leaf(Kind::target, expect_name());
    Node member = node(Kind::attribute, leaf(Kind::name, expect_name()));
    take();
    member.value = expect_name();
    return member;
  }

  Node targets() {
    Nodes all;
    all.push_back(target());
    if (!is_next(",")) return std::move(all[0]);
    while (take_if(",") && !is_next("in") && !is_next(")")) all.push_back(target());
    return node_of(Kind::tuple, std::move(all));
  }

  Node loop() {
    const Node names = targets();
    expect("in");
    Node items = expressions(false);
    Node condition = take_if("if") ? scope(expression(), names) : Node();
    const bool is_recursive = take_if("recursive");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    Node inside = scope(body({"else", "endfor"}), node(Kind::tuple, names, leaf(Kind::target, text("loop"))));
    is_in_loop_ = was_in_loop && !is_recursive;
    Node otherwise = take().spelling == "else" ? scope(body_and_end("endfor")) : Node();
    is_in_loop_ = was_in_loop;
    Node result = node(Kind::loop, std::move(items), std::move(condition), std::move(inside), std::move(otherwise));
    result.has_frame = is_recursive;
    return result;
  }

  /// The filters are written before the body that they apply to.
  Node filtered_block(std::string_view end, bool starts_with_filter) {
    Node result = node(Kind::capture);
    if (starts_with_filter) result = filter(std::move(result));
    while (take_if("|")) result = filter(std::move(result));
    return with_captured(std::move(result), scope(body_and_end(end)));
  }

  Node with_captured(Node chain, Node inside) const {
    if (chain.kind == Kind::capture) return node(Kind::capture, std::move(inside));
    chain.children[0] = with_captured(std::move(chain.children[0]), std::move(inside));
    chain.height = std::max(chain.height, chain[0].height + 1);
    return chain;
  }

  Node assignment() {
    Node names = targets();
    Node value = take_if("=") ? expressions() : filtered_block("endset", false);
    return node(Kind::assignment, std::move(value), std::move(names));
  }

  Node with_block() {
    Nodes names;
    Nodes values;
    while (peek().kind != Token::Kind::block_end) {
      if (!names.empty()) expect(",");
      names.push_back(targets());
      expect("=");
      values.push_back(expression());
    }
    Node inside = scope(body_and_end("endwith"), node_of(Kind::tuple, std::move(names)));
    return node(Kind::with, node_of(Kind::tuple, std::move(values)), std::move(inside));
  }

  struct Signature {
    Nodes parameters;
    Nodes defaults;
  };

  Signature signature() {
    Signature result;
    expect("(");
    while (!take_if(")")) {
      result.parameters.push_back(leaf(Kind::target, expect_name()));
      result.defaults.push_back(take_if("=") ? expression() : Node());
      if (!is_next(")")) expect(",");
    }
    return result;
  }

  /// A body that reads `caller`, `varargs` or `kwargs` has them as further parameters, with no defaults.
  Node macro(Value name, Signature given, Node inside) {
    for (const char* special : {"caller", "varargs", "kwargs"}) {
      const auto is_declared = [&](const Node& parameter) { return parameter.name() == special; };
      const auto is_read = [&](const Node& part) { return part.kind == Kind::name && part.name() == special; };
      if (std::ranges::none_of(given.parameters, is_declared) && any_node(inside, is_read))
        given.parameters.push_back(leaf(Kind::target, text(special)));
    }
    Node frame = node(Kind::scope, node_of(Kind::tuple, std::move(given.parameters)), std::move(inside),
                      node_of(Kind::tuple, std::move(given.defaults)));
    frame.has_frame = true;
    Node result = node(Kind::macro, std::move(frame));
    result.value = std::move(name);
    return result;
  }

  Node macro_definition() {
    const Value name = expect_name();
    Signature given = signature();
    Node value = macro(name, std::move(given), function_body("endmacro"));
    return node(Kind::assignment, std::move(value), leaf(Kind::target, name));
  }

  Node call_block() {
    Signature given = is_next("(") ? signature() : Signature();
    Node call = expression();
    if (call.kind != Kind::call) throw at_line("a call block calls nothing", call.line);
    call.children.push_back(node(Kind::keyword, macro(text("caller"), std::move(given), function_body("endcall"))));
    call.children.back().value = text("caller");
    return node(Kind::print, node_of(Kind::call, std::move(call.children)));
  }

  bool is_in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source) { return StatementParser(source).run(); }

}  // namespace keel::jinja
