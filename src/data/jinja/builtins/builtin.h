#pragma once

#include <forward_list>
#include <span>

#include "data/jinja/python/budget.h"

// Filters, tests, methods and global functions.
namespace keel::jinja {

/// What lasts for one rendering.
struct Runtime {
  Budget budget;
  Value now;  ///< Unix seconds, or undefined.
  /// Values do not own them, as a namespace can hold itself.
  std::forward_list<NamespaceObject> namespaces;
};

struct Call {
  Runtime& runtime;
  Value subject;
  Values positional;
  Members named;
  std::uint32_t skipped = 0;  ///< A bit for each position that only stands before a named argument's.

  bool has(std::size_t position) const {
    return position < positional.size() && (skipped == 0 || (skipped >> position & 1) == 0);
  }
  /// Whether it was given, and is not None.
  bool is_set(std::size_t position) const { return has(position) && !positional[position].is_none(); }
  bool flag(std::size_t position) const { return has(position) && positional[position].is_true(); }
  const Value& operator[](std::size_t position) const { return positional[position]; }
  Value get(std::size_t position, const Value& otherwise) const {
    return has(position) ? positional[position] : otherwise;
  }
  std::int64_t integer_or(std::size_t position, std::int64_t otherwise) const {
    return has(position) ? positional[position].as_integer() : otherwise;
  }
  Budget& budget() const { return runtime.budget; }
};

struct Builtin {
  std::string_view name;
  /// With spaces between. Named arguments are moved to these positions, unless it is "*", which takes anything.
  std::string_view parameters;
  std::size_t required;
  Value (*run)(Call&);
};

struct FunctionObject : Object {
  const Builtin* builtin = nullptr;
  Value subject;
};

Value function(const Builtin& builtin, const Value& subject = {});
Value invoke(const Builtin& builtin, Call& call);

/// These give null for an unknown name.
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& subject, std::string_view name);
const Builtin* find_global(std::string_view name);

[[nodiscard]] Error unknown_builtin(std::string_view kind, std::string_view name);

std::span<const Builtin> text_filters();
std::span<const Builtin> number_filters();
std::span<const Builtin> list_filters();
std::span<const Builtin> all_tests();
std::span<const Builtin> text_methods();
std::span<const Builtin> dict_methods();
std::span<const Builtin> list_methods();
std::span<const Builtin> loop_methods();
std::span<const Builtin> global_functions();

/// `subject.name(arguments...)`, for a filter or a test that is defined by a method.
Value call_method(Runtime& runtime, const Value& subject, std::string_view name, Values arguments = {});

}  // namespace keel::jinja
