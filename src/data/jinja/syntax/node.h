#pragma once

#include "data/jinja/builtins/builtin.h"
#include "data/jinja/python/operators.h"

namespace keel::jinja {

/// Where a variable is kept: in a slot of this macro's frame, or of the frame that many macros further out.
struct Place {
  int hops = 0;
  int slot = 0;
};

/// What a variable holds when its scope is entered.
struct Opening {
  enum class Source { nothing, outer, given };

  int slot = 0;
  Source source = Source::nothing;
  Place outer;
  int given = 0;  ///< An index into Program::given_names.
  Value name;
};

struct Node {
  /// Each comment lists the children.
  enum class Kind : std::uint8_t {
    absent,
    constant,
    name,
    target,  ///< A name that is assigned to.
    list,
    tuple,
    dict,          ///< Key, value, key, value...
    attribute,     ///< Subject.
    item,          ///< Subject, key.
    slice,         ///< Subject, start, stop, step.
    call,          ///< Function, arguments...
    filter,        ///< Subject, arguments...
    test,          ///< Likewise.
    keyword,       ///< The value of a named argument.
    spread,        ///< `*values`.
    spread_named,  ///< `**values`.
    calculation,   ///< Operands, from the left.
    comparison,    ///< Likewise.
    negative,
    positive,
    negation,
    conjunction,
    disjunction,
    conditional,  ///< Condition, then, else.
    capture,      ///< A scope, whose output is the value.
    macro,        ///< A scope of parameters, body, defaults.

    sequence,
    scope,       ///< Targets, body.
    print,       ///< Value.
    branches,    ///< Condition, body, condition, body...
    loop,        ///< Items, and scopes for the condition, the body and the else.
    assignment,  ///< Value, target.
    with,        ///< Values, scope.
    generation,  ///< Scope.
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::absent;
  int line = 0;
  int height = 1;
  Value value;  ///< A constant, or the name of a variable, attribute, filter, test, keyword or macro.
  std::vector<Node> children;

  Operator joined_by = Operator::add;  ///< Of an operand, to those before it.
  const Builtin* builtin = nullptr;
  Place place;
  std::vector<Opening> openings;
  bool has_frame = false;  ///< A macro's scope and a recursive loop do.
  int frame_size = 0;

  const Node& operator[](std::size_t index) const { return children[index]; }
  const std::string& name() const { return value.as_text(); }
};

struct Program {
  Node root;           ///< A scope with a frame.
  Values given_names;  ///< The variables that it takes from the caller.
};

Node parse(std::string_view source);

/// Gives each variable its place, by Jinja's rules of scope.
Program resolve(Node root);

template <typename Predicate>
bool any_node(const Node& node, const Predicate& holds) {
  return holds(node) || std::ranges::any_of(node.children, [&](const Node& child) { return any_node(child, holds); });
}

}  // namespace keel::jinja
