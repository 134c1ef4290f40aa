#include "data/jinja/python/objects.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "base/text.h"

namespace keel::jinja {
namespace {

constexpr std::size_t most_unsorted_members = 16;
/// No UTF-8 text holds this byte.
constexpr char other_key_mark = '\xFE';

const Value* find_in_order(const Members& members, std::size_t count, std::string_view name) {
  for (std::size_t index = 0; index < count; ++index) {
    if (members[index].first == name) return &members[index].second;
  }
  return nullptr;
}

bool has_repeats(const DictObject& object) {
  const Members& members = object.members;
  if (!object.sorted.empty()) {
    const auto same = [&](std::uint32_t a, std::uint32_t b) { return members[a].first == members[b].first; };
    return std::ranges::adjacent_find(object.sorted, same) != object.sorted.end();
  }
  for (std::size_t index = 1; index < members.size(); ++index) {
    if (find_in_order(members, index, members[index].first)) return true;
  }
  return false;
}

Value make_dict(Members members, Values keys) {
  auto object = std::make_shared<DictObject>();
  object->members = std::move(members);
  object->keys = std::move(keys);
  if (object->members.size() > most_unsorted_members) {
    object->sorted.resize(object->members.size());
    std::iota(object->sorted.begin(), object->sorted.end(), 0);
    std::ranges::sort(object->sorted, {},
                      [&](std::uint32_t index) -> std::string_view { return object->members[index].first; });
  }
  if (has_repeats(*object)) {
    std::unordered_map<std::string_view, std::size_t> places;
    Members distinct;
    Values distinct_keys;
    for (std::size_t index = 0; index < object->members.size(); ++index) {
      const auto& [name, value] = object->members[index];
      const auto [place, is_new] = places.emplace(name, distinct.size());
      if (is_new) distinct.emplace_back(name, Value());
      if (is_new && !object->keys.empty()) distinct_keys.push_back(object->keys[index]);
      distinct[place->second].second = value;
    }
    return make_dict(std::move(distinct), std::move(distinct_keys));
  }
  for (const auto& [name, value] : object->members) {
    object->weight += std::ssize(name);
    object->hold(value);
  }
  for (const Value& key : object->keys) object->hold(key);
  return {Type::dict, 0, std::move(object)};
}

}  // namespace

void Object::hold(const Value& value) {
  // Shared parts can make a value weigh more than any memory. The budget refuses it long before this overflows.
  weight += value.weight();
  if (const auto* inner = value.object<Object>()) depth = std::max(depth, inner->depth + 1);
  if (depth > deepest_value) throw bad_input("a value is nested too deeply");
}

const Value* DictObject::find(std::string_view name) const {
  if (sorted.empty()) return find_in_order(members, members.size(), name);
  const auto found = std::ranges::lower_bound(
      sorted, name, {}, [&](std::uint32_t index) -> std::string_view { return members[index].first; });
  return found != sorted.end() && members[*found].first == name ? &members[*found].second : nullptr;
}

Value* NamespaceObject::find(std::string_view name) {
  return const_cast<Value*>(find_in_order(members, members.size(), name));
}

Value& NamespaceObject::operator[](std::string_view name) {
  Value* found = find(name);
  return found ? *found : members.emplace_back(name, Value()).second;
}

Value undefined(const Value& name) { return name.is_text() ? name.with_type(Type::undefined) : Value(); }

Value wide_integer(WideInteger number) {
  const auto narrow = static_cast<std::int64_t>(number);
  return narrow == number ? integer(narrow) : text(fmt::to_string(number)).with_type(Type::big_integer);
}

Value integer_from_digits(std::string_view digits) {
  std::int64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc()) return integer(number);
  const std::string_view magnitude = digits.substr(digits.find_first_not_of("-0"));
  return text(fmt::format("{}{}", digits.starts_with('-') ? "-" : "", magnitude)).with_type(Type::big_integer);
}

WideInteger as_wide_integer(const Value& value) {
  if (value.type() != Type::big_integer) return value.as_integer();
  const std::string& digits = value.object<TextObject>()->text;
  if (digits.size() > 38) throw bad_input("an integer is too large");
  WideInteger number = 0;
  for (const char digit : digits) number = digit == '-' ? 0 : number * 10 + (digit - '0');
  return digits.starts_with('-') ? -number : number;
}

Value sequence(Type type, Values items, std::string label) {
  auto object = std::make_shared<ListObject>();
  for (const Value& item : items) object->hold(item);
  object->items = std::move(items);
  object->label = std::move(label);
  return {type, 0, std::move(object)};
}

Value tuple(Values items) { return sequence(Type::tuple, std::move(items)); }

Value dict(Members members) { return make_dict(std::move(members), {}); }

Value dict_of_pairs(const std::vector<std::pair<Value, Value>>& pairs) {
  const bool is_all_text = std::ranges::all_of(pairs, [](const auto& pair) { return pair.first.is_text(); });
  Members members;
  Values keys;
  for (const auto& [key, value] : pairs) {
    members.emplace_back(key_name(key), value);
    if (!is_all_text) keys.push_back(key);
  }
  return make_dict(std::move(members), std::move(keys));
}

Value text_like(const Value& model, std::string characters) {
  const Value plain = text(std::move(characters));
  return plain.with_type(model.type() == Type::markup ? Type::markup : Type::text);
}

bool is_hashable(const Value& key) {
  return key.type() == Type::tuple ? std::ranges::all_of(key.items(), is_hashable) : key.type() <= Type::markup;
}

std::string key_name(const Value& key) {
  if (key.is_text()) return key.as_text();
  if (!is_hashable(key)) throw wrong_type(key, "a key");
  std::string name(1, other_key_mark);
  if (key.type() == Type::tuple) {
    for (const Value& item : key.items()) {
      const std::string part = key_name(item);
      name += fmt::format("({}:{})", part.size(), part);
    }
    return name;
  }
  if (key.type() == Type::big_integer) return name + key.object<TextObject>()->text;
  if (key.is_integer()) return name + fmt::to_string(key.as_integer());
  if (!key.is_number()) return name.append(type_name(key));
  const double number = key.as_real() + 0.0;  // Drops the sign of a zero.
  return name + (number == std::floor(number) ? fmt::format("{:.0f}", number) : fmt::to_string(number));
}

const Value* find_key(const Value& subject, const Value& key) {
  const DictObject& object = *subject.object<DictObject>();
  return key.is_text() ? object.find(key.as_text()) : object.find(key_name(key));
}

std::string_view type_name(const Value& value) {
  constexpr std::array<std::string_view, 18> names{
      "Undefined", "None",  "bool",      "int",       "int",  "float",     "str",         "Markup", "list",
      "tuple",     "range", "dict view", "generator", "dict", "Namespace", "LoopContext", "Macro",  "function"};
  return names.at(static_cast<std::size_t>(value.type()));
}

Error wrong_type(const Value& value, std::string_view needed) {
  if (!value.is_undefined()) return bad_input("{} is needed, not {}", needed, type_name(value));
  const auto* name = value.object<TextObject>();
  return name ? bad_input("'{}' is undefined", printable(name->text)) : bad_input("a value is undefined");
}

}  // namespace keel::jinja
