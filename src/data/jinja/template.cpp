#include "data/jinja/template.h"

#include "data/jinja/interpreter.h"

namespace keel::jinja {

Template::Template(std::string_view source) : program_(std::make_shared<const Program>(resolve(parse(source)))) {}

Rendered Template::render(const Members& variables) const { return Interpreter(*program_, variables).run(); }

bool Template::has_generation_marks() const {
  return any_node(program_->root, [](const Node& node) { return node.kind == Node::Kind::generation; });
}

bool Template::mentions(std::string_view word) const {
  using Kind = Node::Kind;
  return any_node(program_->root, [&](const Node& node) {
    const bool counts = node.kind == Kind::name || node.kind == Kind::attribute || node.kind == Kind::constant;
    return counts && node.value.is_text() && node.name() == word;
  });
}

}  // namespace keel::jinja
