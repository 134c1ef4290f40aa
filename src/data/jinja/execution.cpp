#include "base/text.h"
#include "data/jinja/interpreter.h"
#include "data/jinja/loop.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/printing.h"
#include "data/jinja/syntax/lexer.h"

namespace keel::jinja {
namespace {

/// In nodes. A usual macro can call itself about as often as Python lets it.
constexpr int tallest_stack = 3000;

Value last_named(const Members& variables, std::string_view name) {
  for (std::size_t left = variables.size(); left > 0; --left) {
    if (variables[left - 1].first == name) return variables[left - 1].second.borrowed();
  }
  return {};
}

std::optional<Value> take_named(Members& named, std::string_view name) {
  const auto found = std::ranges::find(named, name, &Members::value_type::first);
  if (found == named.end()) return std::nullopt;
  Value value = std::move(found->second);
  named.erase(found);
  return value;
}

NamespaceObject& as_namespace(const Value& value) {
  if (value.type() != Type::name_space) throw wrong_type(value, "a namespace");
  return *value.object<NamespaceObject>();
}

}  // namespace

Interpreter::Interpreter(const Program& program, const Members& variables)
    : program_(program), runtime_{Budget(variables), last_named(variables, "keel_now")} {
  given_.reserve(program.given_names.size());
  for (const Value& name : program.given_names) {
    Value value = last_named(variables, name.as_text());
    if (value.is_undefined()) {
      const Builtin* global = find_global(name.as_text());
      value = global ? function(*global) : undefined(name.borrowed());
    }
    given_.push_back(std::move(value));
  }
}

Rendered Interpreter::run() {
  try {
    execute(program_.root, *std::make_shared<Frame>(program_.root.frame_size, nullptr));
  } catch (const Error& error) {
    throw at_line(error.what(), line_);
  }
  for (const auto& [index, characters] : captured_generations_) {
    auto& [begin, end] = rendered_.generations[index];
    end = begin + character_offset(std::string_view(rendered_.text).substr(begin), characters);
  }
  return std::move(rendered_);
}

void Interpreter::print(const Value& value) {
  const std::size_t before = out_->size();
  append_text(*out_, value);
  budget_.spend_on_bytes(static_cast<std::int64_t>(out_->size() - before));
  budget_.allow(std::ssize(*out_));
}

void Interpreter::enter(const Node& scope, Frame& frame) {
  budget_.spend(1 + std::ssize(scope.openings));
  for (const Opening& opening : scope.openings) {
    frame.slots[opening.slot] = opening.source == Opening::Source::outer   ? frame[opening.outer]
                                : opening.source == Opening::Source::given ? given_[opening.given].borrowed()
                                                                           : undefined(opening.name.borrowed());
  }
}

void Interpreter::execute(const Node& node, Frame& frame) {
  switch (node.kind) {
    case Kind::constant:
      budget_.spend(1);
      return print(node.value);
    case Kind::sequence:
      for (const Node& child : node.children) {
        line_ = child.line;
        execute(child, frame);
        if (flow_ != Flow::onward) return;
      }
      return;
    case Kind::scope:
      enter(node, frame);
      return execute(node[1], frame);
    case Kind::print: {
      const Value value = evaluate(node[0], frame);
      if (flow_ == Flow::onward) print(value);
      return;
    }
    case Kind::branches:
      for (std::size_t index = 0; index < node.children.size(); index += 2) {
        line_ = node[index].line;
        if (evaluate(node[index], frame).is_true()) return execute(node[index + 1], frame);
      }
      return;
    case Kind::loop:
      return run_loop(node, evaluate(node[0], frame), frame, 0);
    case Kind::assignment:
      return run_assignment(node, frame);
    case Kind::with:
      assign(node[1][0], evaluate(node[0], frame), frame);
      return execute(node[1], frame);
    case Kind::generation:
      return run_generation(node, frame);
    case Kind::break_loop:
      flow_ = Flow::break_loop;
      return;
    case Kind::continue_loop:
      flow_ = Flow::continue_loop;
      return;
    default:
      return;
  }
}

void Interpreter::assign(const Node& target, Value value, Frame& frame) {
  if (target.kind == Kind::target) {
    frame[target.place] = std::move(value);
  } else if (target.kind == Kind::attribute) {
    as_namespace(frame[target[0].place])[target.name()] = std::move(value);
  } else {
    const Value parts = iterated(value, budget_);
    if (parts.items().size() != target.children.size())
      throw bad_input("it unpacks {} into {}", counted(std::ssize(parts.items()), "value"),
                      counted(std::ssize(target.children), "name"));
    for (std::size_t index = 0; index < target.children.size(); ++index)
      assign(target[index], parts.items()[index], frame);
  }
}

void Interpreter::run_assignment(const Node& node, Frame& frame) {
  const Node& source = node[0];
  const Node& target = node[1];
  if (source.kind != Kind::calculation || target.kind != Kind::attribute) {
    Value value = evaluate(source, frame);
    if (flow_ == Flow::onward) assign(target, std::move(value), frame);
    return;
  }
  // In `ns.text = ns.text + more`, the namespace lets go of the old text first, so that it can grow in place.
  Values operands;
  operands.reserve(source.children.size());
  for (const Node& operand : source.children) operands.push_back(evaluate(operand, frame));
  Value& member = as_namespace(frame[target[0].place])[target.name()];
  member = std::move(operands[0]);
  for (std::size_t index = 1; index < operands.size(); ++index)
    member = calculate(source[index].joined_by, std::exchange(member, {}), operands[index], budget_);
}

template <typename Write>
Value Interpreter::captured(const Node& node, const Write& write) {
  stack_height_ += node.height + 4;
  if (stack_height_ > tallest_stack) throw bad_input("it calls itself too deeply");
  std::string kept;
  std::string* const outer = std::exchange(out_, &kept);
  write();
  out_ = outer;
  stack_height_ -= node.height + 4;
  return text(std::move(kept));
}

Value Interpreter::capture(const Node& scope, Frame& frame) {
  return captured(scope, [&] { execute(scope, frame); });
}

void Interpreter::run_loop(const Node& node, const Value& items, Frame& outer, int level) {
  const std::shared_ptr<Frame> own = node.has_frame ? std::make_shared<Frame>(node.frame_size, &outer) : nullptr;
  Frame& frame = own ? *own : outer;
  const Node& condition = node[1];
  const Node& body = node[2];
  Loop::Condition passes;
  if (condition.kind != Kind::absent) {
    passes = [&](const Value& item) {
      bool holds = false;
      // The condition can reach this loop again through a namespace.
      captured(condition, [&] {
        assign(condition[0], item, frame);
        enter(condition, frame);
        holds = evaluate(condition[1], frame).is_true();
      });
      return holds;
    };
  }
  const auto loop = std::make_shared<Loop>(iterated(items, budget_), std::move(passes), level);
  const std::unique_ptr<Loop, decltype([](Loop* ended) { ended->finish(); })> finisher(loop.get());
  if (own)
    loop->recurse = [&](const Value& inner) {
      return captured(node, [&] { run_loop(node, inner, outer, level + 1); });
    };
  frame[body[0][1].place] = Value(Type::loop, 0, loop);
  // Jinja runs the else unless some pass reached the end of the body.
  bool has_finished_pass = false;
  while (const Value* item = loop->advance()) {
    line_ = node.line;
    assign(body[0][0], *item, frame);
    execute(body, frame);
    const Flow flow = std::exchange(flow_, Flow::onward);
    has_finished_pass |= flow == Flow::onward;
    if (flow == Flow::break_loop) break;
  }
  if (!has_finished_pass) execute(node[3], frame);
}

void Interpreter::run_generation(const Node& node, Frame& frame) {
  const std::size_t begin = rendered_.text.size();
  const std::size_t before = out_->size();
  execute(node[0], frame);
  // Where the text is kept for later, transformers counts it from the end of what has been printed.
  if (out_ != &rendered_.text)
    captured_generations_.emplace_back(rendered_.generations.size(),
                                       count_characters(std::string_view(*out_).substr(before)));
  rendered_.generations.emplace_back(begin, rendered_.text.size());
}

Value Interpreter::call_macro(const MacroObject& macro, Call& call) {
  // A frame lives only while its call is on the stack, and so does every frame further out.
  const std::shared_ptr<Frame> outer = macro.frame.lock();
  const Node& definition = *macro.definition;
  if (!outer) throw bad_input("the macro '{}' is called after the end of the one that defines it", definition.name());
  const Node& scope = definition[0];
  const std::vector<Node>& parameters = scope[0].children;
  const std::vector<Node>& defaults = scope[2].children;
  const auto frame = std::make_shared<Frame>(scope.frame_size, outer.get());
  budget_.spend(scope.frame_size);
  std::vector<std::size_t> missing;
  std::size_t used = 0;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Node& parameter = parameters[index];
    const bool is_special = index >= defaults.size();
    std::optional<Value> value;
    if (is_special && parameter.name() == "varargs") {
      value = budget_.made(
          tuple(Values(call.positional.begin() + static_cast<std::ptrdiff_t>(used), call.positional.end())));
      used = call.positional.size();
    } else if (is_special && parameter.name() == "kwargs") {
      value = budget_.made(dict(std::exchange(call.named, {})));
    } else if (!is_special && used < call.positional.size()) {
      value = std::move(call.positional[used++]);
    } else {
      value = take_named(call.named, parameter.name());
    }
    if (!value && !is_special && defaults[index].kind != Kind::absent) missing.push_back(index);
    (*frame)[parameter.place] = value ? std::move(*value) : undefined(parameter.value.borrowed());
  }
  if (used < call.positional.size()) throw bad_input("the macro '{}' is given too many arguments", definition.name());
  if (!call.named.empty())
    throw bad_input("the macro '{}' cannot take the argument '{}'", definition.name(), printable(call.named[0].first));
  return captured(scope, [&] {
    enter(scope, *frame);
    for (const std::size_t index : missing) assign(parameters[index], evaluate(defaults[index], *frame), *frame);
    execute(scope[1], *frame);
  });
}

}  // namespace keel::jinja
