#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace keel::jinja {

struct Value;
using Values = std::vector<Value>;
using Variables = std::map<std::string, Value>;

/// Texts are indexed by byte, and there are no fractions.
struct Value {
  enum class Type { undefined, none, boolean, number, text, list, map, name_space };

  Type type = Type::undefined;
  std::int64_t number = 0;
  std::string text;
  std::shared_ptr<const Values> items;
  std::shared_ptr<Variables> members;  ///< Only a namespace's ever change.
  std::int64_t weight = 1;             ///< All that it holds, which is limited.

  bool is_true() const;
  bool operator==(const Value& other) const;
};

Value none();
Value boolean(bool truth);
Value number(std::int64_t value);
Value text(std::string value);
Value list(Values items);
Value map(Variables members);

struct Arguments {
  Values positional;
  Variables named;

  /// Undefined if it was not given.
  Value at(std::size_t position, const std::string& name = "") const;
};

std::string to_text(const Value& value);
std::int64_t to_number(const Value& value);
Values items_of(const Value& value);
Value item_of(const Value& subject, const Value& key);
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step);
Value operate(const std::string& symbol, const Value& left, const Value& right);
bool passes_test(const std::string& name, const Value& subject, const Value& argument);
Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);
Value call_method(const std::string& name, const Value& subject, const Arguments& arguments);

}  // namespace keel::jinja
