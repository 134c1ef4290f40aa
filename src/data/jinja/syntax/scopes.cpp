#include <map>

#include "data/jinja/syntax/lexer.h"
#include "data/jinja/syntax/node.h"

// A scope owns each name that it assigns, from its start. Such a variable begins as a copy of the outer one of that
// name, so an assignment in a loop reaches neither the next pass nor what follows the loop.
namespace keel::jinja {
namespace {

class Scope {
 public:
  Scope(Node& node, Scope* parent, Values& given_names)
      : node_(node), parent_(parent), frame_(node.has_frame ? node : parent->frame_), given_names_(given_names) {}

  void resolve() {
    declare_parameters(node_.children[0]);
    for (Node& child : node_.children) declare(child, false);
    for (Node& child : node_.children) bind(child);
  }

 private:
  using Kind = Node::Kind;

  std::optional<Place> find(const std::string& name) const {
    if (const auto found = slots_.find(name); found != slots_.end()) return Place{0, found->second};
    std::optional<Place> outer = parent_ ? parent_->find(name) : std::nullopt;
    if (outer && node_.has_frame) ++outer->hops;
    return outer;
  }

  int add_slot(const std::string& name) { return slots_[name] = frame_.frame_size++; }

  void declare_parameters(const Node& targets) {
    if (targets.kind == Kind::target) add_slot(targets.name());
    for (const Node& child : targets.children) declare_parameters(child);
  }

  void open(const Node& variable, const std::optional<Place>& outer, bool may_be_given) {
    Opening opening{.slot = add_slot(variable.name()), .name = variable.value};
    if (outer) {
      opening.source = Opening::Source::outer;
      opening.outer = *outer;
    } else if (may_be_given) {
      opening.source = Opening::Source::given;
      opening.given = static_cast<int>(std::ranges::find(given_names_, variable.value) - given_names_.begin());
      if (opening.given == std::ssize(given_names_)) given_names_.push_back(variable.value);
    }
    node_.openings.push_back(std::move(opening));
  }

  void declare(const Node& node, bool is_conditional) {
    if (node.kind == Kind::scope) return;
    if (node.kind == Kind::name && !find(node.name())) open(node, std::nullopt, true);
    if (node.kind == Kind::target && !slots_.contains(node.name())) open(node, find(node.name()), is_conditional);
    // Under a condition, Jinja refuses an unknown filter only if it is reached.
    if ((node.kind == Kind::filter || node.kind == Kind::test) && !node.builtin && !is_conditional)
      throw at_line(unknown_builtin(node.kind == Kind::filter ? "filter" : "test", node.name()).what(), node.line);
    for (const Node& child : node.children)
      declare(child, is_conditional || node.kind == Kind::branches || node.kind == Kind::conditional);
  }

  void bind(Node& node) {
    if (node.kind == Kind::scope) return Scope(node, this, given_names_).resolve();
    if (node.kind == Kind::name || node.kind == Kind::target) node.place = *find(node.name());
    if (node.kind == Kind::loop && node.has_frame) {
      bind(node.children[0]);
      Scope frame(node, this, given_names_);
      for (std::size_t index = 1; index < node.children.size(); ++index) frame.bind(node.children[index]);
      return;
    }
    for (Node& child : node.children) bind(child);
    fold_constants(node);
  }

  /// So that `role in ['user', 'tool']` makes no list. The children stay, and own the items.
  static void fold_constants(Node& node) {
    if (node.kind != Kind::list && node.kind != Kind::tuple) return;
    Values items;
    for (const Node& child : node.children) {
      if (child.kind != Kind::constant) return;
      items.push_back(child.value.borrowed());
    }
    node.value = sequence(node.kind == Kind::list ? Type::list : Type::tuple, std::move(items));
    node.kind = Kind::constant;
  }

  Node& node_;
  Scope* parent_;
  Node& frame_;
  Values& given_names_;
  std::map<std::string, int> slots_;
};

}  // namespace

Program resolve(Node root) {
  Program program{std::move(root)};
  Scope(program.root, nullptr, program.given_names).resolve();
  return program;
}

}  // namespace keel::jinja
