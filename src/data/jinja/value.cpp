#include "data/jinja/value.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "data/jinja/python/objects.h"

namespace keel::jinja {

bool Value::is_true() const {
  if (type_ == Type::real) return as_real() != 0;
  if (type_ <= Type::integer) return bits_ != 0;
  if (is_text()) return !as_text().empty();
  if (has_items()) return type_ == Type::generator || !items().empty();
  return !is_dict() || !members().empty();
}

std::int64_t Value::as_integer() const {
  if (type_ == Type::big_integer) throw bad_input("an integer is too large");
  if (!is_integer()) throw wrong_type(*this, "an integer");
  return bits_;
}

double Value::as_real() const {
  if (type_ == Type::real) return std::bit_cast<double>(bits_);
  if (type_ == Type::big_integer) return std::strtod(object<TextObject>()->text.c_str(), nullptr);
  if (!is_integer()) throw wrong_type(*this, "a number");
  return static_cast<double>(bits_);
}

const std::string& Value::as_text() const {
  if (!is_text()) throw wrong_type(*this, "text");
  return object<TextObject>()->text;
}

const Values& Value::items() const {
  if (!has_items()) throw wrong_type(*this, "a list");
  return object<ListObject>()->items;
}

const Members& Value::members() const {
  if (!is_dict()) throw wrong_type(*this, "a dict");
  return object<DictObject>()->members;
}

Value Value::find(std::string_view key) const {
  const Value* found = is_dict() ? object<DictObject>()->find(key) : nullptr;
  return found ? *found : Value();
}

bool Value::operator==(const Value& other) const {
  if (is_text() && other.is_text()) return as_text() == other.as_text();
  if (is_number() && other.is_number()) {
    if (type_ == Type::real || other.type_ == Type::real) return as_real() == other.as_real();
    if (object_ && other.object_) return object<TextObject>()->text == other.object<TextObject>()->text;
    return bits_ == other.bits_ && object_ == other.object_;
  }
  if (type_ != other.type_) return false;
  if (type_ <= Type::none || object_ == other.object_) return true;
  if (type_ == Type::view)
    return items().size() == other.items().size() && std::ranges::is_permutation(items(), other.items());
  if (has_items()) return type_ != Type::generator && items() == other.items();
  return is_dict() && members().size() == other.members().size() &&
         std::ranges::all_of(members(), [&](const auto& member) {
           const Value* counterpart = other.object<DictObject>()->find(member.first);
           return counterpart && *counterpart == member.second;
         });
}

std::int64_t Value::weight() const { return object_ ? object_->weight : value_weight; }

Value none() { return {Type::none, 0}; }
Value boolean(bool truth) { return {Type::boolean, truth ? 1 : 0}; }
Value integer(std::int64_t number) { return {Type::integer, number}; }
Value real(double number) { return {Type::real, std::bit_cast<std::int64_t>(number)}; }
Value list(Values items) { return sequence(Type::list, std::move(items)); }

Value text(std::string characters) {
  auto object = std::make_shared<TextObject>();
  object->weight += std::ssize(characters);
  object->text = std::move(characters);
  return {Type::text, 0, std::move(object)};
}

}  // namespace keel::jinja
