#pragma once

#include <atomic>
#include <optional>

#include "base/error.h"
#include "data/jinja/value.h"

// What values hold, for the engine's own use.
namespace keel::jinja {

using Type = Value::Type;
using WideInteger = __int128;

constexpr std::int64_t value_weight = sizeof(Value);
constexpr int deepest_value = 500;

struct Object {
  std::int64_t weight = value_weight;
  int depth = 0;

  /// Counts a value that this one holds.
  void hold(const Value& value);
};

/// Also a big integer's digits, and the name that an undefined value was sought under.
struct TextObject : Object {
  std::string text;
  std::atomic<std::int64_t> length = -1;  ///< In characters, once it is known.
};

struct ListObject : Object {
  Values items;
  std::size_t taken = 0;  ///< Of a generator's items.
  std::string label;      ///< How a range prints, or the type of a view.
};

struct DictObject : Object {
  Members members;                    ///< Named by key_name.
  Values keys;                        ///< Empty if all of them are text.
  std::vector<std::uint32_t> sorted;  ///< The members in order of name. Empty if there are few.

  const Value* find(std::string_view name) const;
  Value key(std::size_t index) const { return keys.empty() ? text(members[index].first) : keys[index]; }
};

struct NamespaceObject : Object {
  Members members;

  Value* find(std::string_view name);
  Value& operator[](std::string_view name);
};

Value undefined(const Value& name);
Value wide_integer(WideInteger number);
Value integer_from_digits(std::string_view digits);
WideInteger as_wide_integer(const Value& value);
Value sequence(Type type, Values items, std::string label = "");
Value tuple(Values items);
Value dict_of_pairs(const std::vector<std::pair<Value, Value>>& pairs);
/// Text, which is markup if `model` is.
Value text_like(const Value& model, std::string characters);

bool is_hashable(const Value& key);
/// The same for keys that Python holds equal. A text's is the text.
std::string key_name(const Value& key);
/// Null if the dict lacks the key.
const Value* find_key(const Value& subject, const Value& key);

/// Python's name for the value's type.
std::string_view type_name(const Value& value);
/// Says that something else was needed, or that the value is undefined.
[[nodiscard]] Error wrong_type(const Value& value, std::string_view needed);

}  // namespace keel::jinja
