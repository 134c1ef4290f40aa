#pragma once

#include <string>
#include <string_view>
#include <vector>

// The part of Jinja that chat templates use, set up as transformers sets it up. Faults are bad input, and their
// messages are clauses for the caller to complete.
namespace keel::jinja {

/// A statement is an expression whose value is the text that it prints.
struct Node {
  enum class Kind {
    absent,
    text,
    number,
    name,
    list,
    map,          ///< Children: key, value, key, value...
    item,         ///< Subject, key.
    slice,        ///< Subject, start, stop, step.
    keyword,      ///< An argument that `text` names.
    call,         ///< Of the function that `text` names. Children: the arguments.
    method,       ///< Subject, arguments...
    filter,       ///< Likewise.
    test,         ///< Likewise.
    operation,    ///< `text` is the operator.
    conditional,  ///< Condition, then, else.
    sequence,
    loop,        ///< Names, items, condition, body, else.
    assignment,  ///< Target, value.
    macro,       ///< Parameters..., body.
    jump,        ///< "break" or "continue".
  };

  Kind kind = Kind::absent;
  std::string text;
  std::vector<Node> children;
  int height = 1;
};

Node parse(std::string_view source);

}  // namespace keel::jinja
