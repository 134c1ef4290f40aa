#pragma once

#include "data/jinja/syntax/node.h"
#include "data/jinja/template.h"

namespace keel::jinja {

/// The variables of the template, or of one call of a macro.
struct Frame : std::enable_shared_from_this<Frame> {
  Frame(int size, Frame* outer) : slots(size), parent(outer) {}

  Value& operator[](Place place) {
    Frame* frame = this;
    for (; place.hops > 0; --place.hops) frame = frame->parent;
    return frame->slots[place.slot];
  }

  Values slots;
  Frame* parent;
};

struct MacroObject : Object {
  const Node* definition = nullptr;
  std::weak_ptr<Frame> frame;  ///< Weak, as the frame holds the macro.
};

/// Renders a program once.
class Interpreter {
 public:
  Interpreter(const Program& program, const Members& variables);
  Rendered run();

 private:
  using Kind = Node::Kind;
  enum class Flow { onward, break_loop, continue_loop };

  // execution.cpp
  void execute(const Node& node, Frame& frame);
  void enter(const Node& scope, Frame& frame);
  void print(const Value& value);
  void assign(const Node& target, Value value, Frame& frame);
  void run_assignment(const Node& node, Frame& frame);
  void run_loop(const Node& node, const Value& items, Frame& outer, int level);
  void run_generation(const Node& node, Frame& frame);
  Value call_macro(const MacroObject& macro, Call& call);
  /// What `write` prints. `node` is what it executes, whose height counts against the stack.
  template <typename Write>
  Value captured(const Node& node, const Write& write);
  Value capture(const Node& scope, Frame& frame);

  // evaluation.cpp
  Value evaluate(const Node& node, Frame& frame);
  Value evaluate_collection(const Node& node, Frame& frame);
  Value evaluate_call(const Node& node, Frame& frame);
  Value evaluate_builtin(const Node& node, Frame& frame);
  Value evaluate_calculation(const Node& node, Frame& frame);
  bool evaluate_comparison(const Node& node, Frame& frame);
  Call evaluate_arguments(const Node& node, Value subject, Frame& frame);

  const Program& program_;
  Runtime runtime_;
  Budget& budget_ = runtime_.budget;
  Values given_;
  Rendered rendered_;
  std::string* out_ = &rendered_.text;
  /// Generation blocks inside a macro or another block whose text is kept: the index of each, and its characters.
  std::vector<std::pair<std::size_t, std::int64_t>> captured_generations_;
  Flow flow_ = Flow::onward;
  int line_ = 1;
  int stack_height_ = 0;
};

}  // namespace keel::jinja
