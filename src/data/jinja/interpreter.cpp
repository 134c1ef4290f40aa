#include "data/jinja/interpreter.h"

#include <array>
#include <ctime>
#include <limits>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace keel::jinja {
namespace {

using Kind = Node::Kind;

constexpr std::int64_t max_work = 20'000'000;
constexpr std::int64_t work_of_a_step = 50;
constexpr std::int64_t max_range = 100'000;
constexpr int max_depth = 400;

struct Scope {
  Variables variables;
  const Scope* outer = nullptr;
};

/// Always 26 July 2024, the date that Llama 3.1's template states. Today's would change the tokens of a resumed run.
Value format_date(const std::string& format) {
  const std::tm date{.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  std::array<char, 256> buffer{};
  return text({buffer.data(), std::strftime(buffer.data(), buffer.size(), format.c_str(), &date)});
}

Value range_of(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const std::int64_t end = to_number(arguments.at(has_start ? 1 : 0));
  const std::int64_t step = arguments.positional.size() > 2 ? to_number(arguments.at(2)) : 1;
  Values numbers;
  for (std::int64_t at = has_start ? to_number(arguments.at(0)) : 0; step > 0 ? at < end : at > end; at += step) {
    if (std::ssize(numbers) == max_range) throw bad_input("it counts too far");
    numbers.push_back(number(at));
  }
  return list(numbers);
}

Value loop_state(const Values& items, std::int64_t at) {
  const std::int64_t size = std::ssize(items);
  return map({{"index", number(at + 1)},
              {"index0", number(at)},
              {"revindex", number(size - at)},
              {"revindex0", number(size - at - 1)},
              {"first", boolean(at == 0)},
              {"last", boolean(at + 1 == size)},
              {"length", number(size)},
              {"previtem", at > 0 ? items[at - 1] : Value{}},
              {"nextitem", at + 1 < size ? items[at + 1] : Value{}}});
}

class Interpreter {
 public:
  explicit Interpreter(Variables variables) : globals_{std::move(variables)} {
    for (const char* name : {"true", "True"}) globals_.variables[name] = boolean(true);
    for (const char* name : {"false", "False"}) globals_.variables[name] = boolean(false);
    for (const char* name : {"none", "None"}) globals_.variables[name] = none();
    // Templates ask whether these are defined.
    for (const char* name : {"strftime_now", "raise_exception"}) globals_.variables[name] = boolean(true);
  }

  std::string run(const Node& program) { return evaluate(program, globals_).text; }

 private:
  Value evaluate(const Node& node, Scope& scope) {
    if (++depth_ > max_depth) throw bad_input("it nests too deeply");
    Value value = value_of(node, scope);
    --depth_;
    work_ += work_of_a_step + value.weight;
    if (work_ > max_work) throw bad_input("it runs for too long");
    return value;
  }

  Value value_of(const Node& node, Scope& scope) {
    const auto child = [&](std::size_t at) { return evaluate(node.children[at], scope); };
    switch (node.kind) {
      case Kind::text:
        return text(node.text);
      case Kind::number:
        return number(parse_count(node.text).value_or(std::numeric_limits<int>::max()));
      case Kind::name:
        return look_up(node.text, scope);
      case Kind::list:
        return list(arguments_of(node, 0, scope).positional);
      case Kind::map:
        return map_of(arguments_of(node, 0, scope).positional);
      case Kind::item:
        return item_of(child(0), child(1));
      case Kind::slice:
        return slice_of(child(0), child(1), child(2), child(3));
      case Kind::call:
        return call(node.text, arguments_of(node, 0, scope));
      case Kind::method:
        return call_method(node.text, child(0), arguments_of(node, 1, scope));
      case Kind::filter:
        return apply_filter(node.text, child(0), arguments_of(node, 1, scope));
      case Kind::test:
        return boolean(passes_test(node.text, child(0), arguments_of(node, 1, scope).at(0)));
      case Kind::conditional:
        return child(child(0).is_true() ? 1 : 2);
      case Kind::sequence:
        return run_sequence(node, scope);
      case Kind::loop:
        return run_loop(node, scope);
      case Kind::operation: {
        Value left = child(0);
        if (node.text == "not") return boolean(!left.is_true());
        if (node.text != "and" && node.text != "or") return operate(node.text, left, child(1));
        return left.is_true() == (node.text == "and") ? child(1) : left;
      }
      case Kind::assignment:
        assign(node.children[0], child(1), scope);
        break;
      case Kind::macro:
        macros_[node.text] = &node;
        break;
      case Kind::jump:
        jump_ = node.text;
        break;
      case Kind::keyword:
      case Kind::absent:
        break;
    }
    return {};
  }

  static Value look_up(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (scope->variables.contains(name)) return scope->variables.at(name);
    }
    return {};
  }

  static Value map_of(const Values& keys_and_values) {
    Variables members;
    for (std::size_t at = 0; at + 1 < keys_and_values.size(); at += 2) {
      members[to_text(keys_and_values[at])] = keys_and_values[at + 1];
    }
    return map(members);
  }

  Arguments arguments_of(const Node& node, std::size_t first, Scope& scope) {
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(first)) {
      if (argument.kind == Kind::keyword) {
        arguments.named[argument.text] = evaluate(argument.children[0], scope);
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    return arguments;
  }

  Value call(const std::string& name, const Arguments& arguments) {
    if (name == "raise_exception") throw bad_input("it raises \"{}\"", printable(to_text(arguments.at(0)), 160));
    if (name == "strftime_now") return format_date(to_text(arguments.at(0)));
    if (name == "range") return range_of(arguments);
    if (name == "namespace") return {.type = Value::Type::name_space, .members = map(arguments.named).members};
    if (!macros_.contains(name)) throw bad_input("it uses `{}`", name);
    const std::vector<Node>& parts = macros_.at(name)->children;
    Scope scope{.outer = &globals_};
    for (std::size_t at = 0; at + 1 < parts.size(); ++at) {
      Value given = arguments.at(at, parts[at].text);
      const bool takes_default = given.type == Value::Type::undefined && parts[at].kind == Kind::keyword;
      scope.variables[parts[at].text] = takes_default ? evaluate(parts[at].children[0], scope) : std::move(given);
    }
    return evaluate(parts.back(), scope);
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == Kind::name) {
      scope.variables[target.text] = value;
    } else if (target.kind == Kind::list) {
      for (std::int64_t at = 0; at < std::ssize(target.children); ++at) {
        assign(target.children[at], item_of(value, number(at)), scope);
      }
    } else {
      const Value holder = target.kind == Kind::item ? evaluate(target.children[0], scope) : Value{};
      if (holder.type != Value::Type::name_space || value.type == holder.type)
        throw bad_input("it assigns to what is not a namespace");
      (*holder.members)[target.children[1].text] = value;
    }
  }

  Value run_sequence(const Node& node, Scope& scope) {
    std::string output;
    for (const Node& statement : node.children) {
      if (jump_.empty()) output += to_text(evaluate(statement, scope));
    }
    return text(output);
  }

  Value run_loop(const Node& node, Scope& outer) {
    const std::vector<Node>& parts = node.children;
    Values items = items_of(evaluate(parts[1], outer));
    if (parts[2].kind != Kind::absent) {
      std::erase_if(items, [&](const Value& item) {
        Scope scope{.outer = &outer};
        assign(parts[0], item, scope);
        return !evaluate(parts[2], scope).is_true();
      });
    }
    if (items.empty()) return evaluate(parts[4], outer);
    std::string output;
    for (std::int64_t at = 0; at < std::ssize(items); ++at) {
      Scope scope{{{"loop", loop_state(items, at)}}, &outer};
      assign(parts[0], items[at], scope);
      output += evaluate(parts[3], scope).text;
      if (std::exchange(jump_, "") == "break") break;
    }
    return text(output);
  }

  Scope globals_;
  std::map<std::string, const Node*> macros_;
  std::string jump_;
  std::int64_t work_ = 0;
  int depth_ = 0;
};

}  // namespace

std::string render(const Node& program, Variables variables) { return Interpreter(std::move(variables)).run(program); }

}  // namespace keel::jinja
