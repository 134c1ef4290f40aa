#include "data/jinja/interpreter.h"
#include "data/jinja/loop.h"
#include "data/jinja/python/access.h"

namespace keel::jinja {

Value Interpreter::evaluate(const Node& node, Frame& frame) {
  budget_.spend(1);
  switch (node.kind) {
    case Kind::constant:
      return node.value.borrowed();
    case Kind::name:
      return frame[node.place];
    case Kind::list:
    case Kind::tuple:
    case Kind::dict:
      return budget_.made(evaluate_collection(node, frame));
    case Kind::attribute:
      return attribute_of(evaluate(node[0], frame), node.value.borrowed());
    case Kind::item: {
      const Value subject = evaluate(node[0], frame);
      if (subject.is_text() && length_of(subject) != std::ssize(subject.as_text()))
        budget_.spend_on_bytes(subject.weight());
      return item_of(subject, evaluate(node[1], frame));
    }
    case Kind::slice: {
      const Value parts = evaluate_collection(node, frame);
      return slice_of(parts.items()[0], parts.items()[1], parts.items()[2], parts.items()[3], budget_);
    }
    case Kind::call:
      return evaluate_call(node, frame);
    case Kind::filter:
    case Kind::test:
      return evaluate_builtin(node, frame);
    case Kind::calculation:
      return evaluate_calculation(node, frame);
    case Kind::comparison:
      return boolean(evaluate_comparison(node, frame));
    case Kind::negative:
      return negated(evaluate(node[0], frame));
    case Kind::positive:
      return negated(negated(evaluate(node[0], frame)));
    case Kind::negation:
      return boolean(!evaluate(node[0], frame).is_true());
    case Kind::conjunction:
    case Kind::disjunction: {
      Value left = evaluate(node[0], frame);
      if (left.is_true() == (node.kind == Kind::disjunction)) return left;
      return evaluate(node[1], frame);
    }
    case Kind::conditional:
      return evaluate(node[evaluate(node[0], frame).is_true() ? 1 : 2], frame);
    case Kind::capture:
      return capture(node[0], frame);
    case Kind::macro: {
      auto macro = std::make_shared<MacroObject>();
      macro->definition = &node;
      macro->frame = frame.weak_from_this();
      return {Type::macro, 0, std::move(macro)};
    }
    default:
      return {};
  }
}

Value Interpreter::evaluate_collection(const Node& node, Frame& frame) {
  Values items;
  items.reserve(node.children.size());
  for (const Node& child : node.children) items.push_back(evaluate(child, frame));
  if (node.kind != Kind::dict) return sequence(node.kind == Kind::list ? Type::list : Type::tuple, std::move(items));
  std::vector<std::pair<Value, Value>> pairs;
  for (std::size_t index = 0; index < items.size(); index += 2) pairs.emplace_back(items[index], items[index + 1]);
  return dict_of_pairs(pairs);
}

Value Interpreter::evaluate_calculation(const Node& node, Frame& frame) {
  Value result = evaluate(node[0], frame);
  for (std::size_t index = 1; index < node.children.size(); ++index) {
    const Value operand = evaluate(node[index], frame);
    result = calculate(node[index].joined_by, std::move(result), operand, budget_);
  }
  return result;
}

bool Interpreter::evaluate_comparison(const Node& node, Frame& frame) {
  Value left = evaluate(node[0], frame);
  for (std::size_t index = 1; index < node.children.size(); ++index) {
    Value right = evaluate(node[index], frame);
    if (!compare(node[index].joined_by, left, right, budget_)) return false;
    left = std::move(right);
  }
  return true;
}

Call Interpreter::evaluate_arguments(const Node& node, Value subject, Frame& frame) {
  Call call{runtime_, std::move(subject)};
  for (std::size_t index = 1; index < node.children.size(); ++index) {
    const Node& argument = node[index];
    if (argument.kind == Kind::keyword) {
      call.named.emplace_back(argument.name(), evaluate(argument[0], frame));
    } else if (argument.kind == Kind::spread) {
      const Value all = iterated(evaluate(argument[0], frame), budget_);
      budget_.spend(std::ssize(all.items()));
      call.positional.insert(call.positional.end(), all.items().begin(), all.items().end());
    } else if (argument.kind == Kind::spread_named) {
      const Value all = evaluate(argument[0], frame);
      budget_.spend(std::ssize(all.members()));
      if (!all.object<DictObject>()->keys.empty()) throw bad_input("the name of an argument is not text");
      call.named.insert(call.named.end(), all.members().begin(), all.members().end());
    } else {
      call.positional.push_back(evaluate(argument, frame));
    }
  }
  line_ = node.line;
  return call;
}

Value Interpreter::evaluate_builtin(const Node& node, Frame& frame) {
  Call call = evaluate_arguments(node, evaluate(node[0], frame), frame);
  if (!node.builtin) throw unknown_builtin(node.kind == Kind::filter ? "filter" : "test", node.name());
  return invoke(*node.builtin, call);
}

Value Interpreter::evaluate_call(const Node& node, Frame& frame) {
  Value callee;
  if (node[0].kind == Kind::attribute) {
    Value subject = evaluate(node[0][0], frame);
    if (const Builtin* method = find_method(subject, node[0].name())) {
      Call call = evaluate_arguments(node, std::move(subject), frame);
      return invoke(*method, call);
    }
    callee = attribute_of(subject, node[0].value.borrowed());
    if (callee.is_undefined())
      throw bad_input("{} has no method '{}' that a template may call", type_name(subject), node[0].name());
  } else {
    callee = evaluate(node[0], frame);
  }
  Call call = evaluate_arguments(node, {}, frame);
  if (callee.type() == Type::function) {
    call.subject = callee.object<FunctionObject>()->subject;
    return invoke(*callee.object<FunctionObject>()->builtin, call);
  }
  const bool is_recursion =
      callee.type() == Type::loop && callee.object<Loop>()->recurse && call.positional.size() == 1;
  if (!is_recursion && callee.type() != Type::macro) throw wrong_type(callee, "something to call");
  Value result =
      is_recursion ? callee.object<Loop>()->recurse(call[0]) : call_macro(*callee.object<MacroObject>(), call);
  line_ = node.line;
  return result;
}

}  // namespace keel::jinja
