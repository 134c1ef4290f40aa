#include "data/jinja/python/access.h"

#include "data/jinja/builtins/builtin.h"
#include "data/jinja/loop.h"
#include "data/jinja/python/characters.h"

namespace keel::jinja {
namespace {

/// Characters `begin` to `end` of a text.
std::string_view stretch_of(const Value& subject, std::int64_t begin, std::int64_t end) {
  std::string_view characters = subject.as_text();
  if (length_of(subject) == std::ssize(characters)) return characters.substr(begin, end - begin);
  characters.remove_prefix(character_offset(characters, begin));
  return characters.substr(0, character_offset(characters, end - begin));
}

bool is_indexed(const Value& subject) {
  return subject.is_text() || subject.is_list() || subject.type() == Type::range;
}

/// What Python's getattr() finds. The sandbox hides methods that would change a dict.
std::optional<Value> own_attribute(const Value& subject, const Value& name) {
  const std::string& word = name.as_text();
  if (const Builtin* method = find_method(subject, word)) return function(*method, subject);
  if (subject.type() == Type::loop) return subject.object<Loop>()->attribute(word);
  if (subject.type() == Type::name_space) {
    const Value* member = subject.object<NamespaceObject>()->find(word);
    if (member && !word.starts_with('_')) return *member;
  }
  // The pairs that groupby makes.
  if (subject.type() == Type::tuple && subject.items().size() == 2 && (word == "grouper" || word == "list"))
    return subject.items()[word == "list" ? 1 : 0];
  if (subject.is_dict() &&
      (word == "pop" || word == "update" || word == "clear" || word == "setdefault" || word == "popitem"))
    return undefined(name);
  return std::nullopt;
}

}  // namespace

Value attribute_of(const Value& subject, const Value& name) {
  if (subject.is_undefined()) throw wrong_type(subject, "");
  if (std::optional<Value> own = own_attribute(subject, name)) return std::move(*own);
  const Value* member = subject.is_dict() ? find_key(subject, name) : nullptr;
  return member ? *member : undefined(name);
}

Value item_of(const Value& subject, const Value& key) {
  if (subject.is_undefined()) throw wrong_type(subject, "");
  if (subject.is_dict() && is_hashable(key)) {
    if (const Value* member = find_key(subject, key)) return *member;
  }
  if (key.is_text()) return own_attribute(subject, key).value_or(undefined(key));
  if (!is_indexed(subject) || !key.is_integer() || key.type() == Type::big_integer) return {};
  const std::int64_t length = length_of(subject);
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (!subject.is_text()) return subject.items()[index];
  return text_like(subject, std::string(stretch_of(subject, index, index + 1)));
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step, Budget& budget) {
  if (!is_indexed(subject)) throw wrong_type(subject, "text or a list");
  const std::int64_t length = length_of(subject);
  const std::int64_t stride = step.is_none() ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) throw bad_input("a slice has a step of zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = lowest + length;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    if (given.is_none()) return otherwise;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? length : 0), lowest, highest);
  };
  const std::int64_t begin = bound(start, stride > 0 ? lowest : highest);
  const std::int64_t end = bound(stop, stride > 0 ? highest : lowest);
  const auto for_each_index = [&](const auto& take) {
    for (std::int64_t index = begin; stride > 0 ? index < end : index > end; index += stride) take(index);
  };
  if (!subject.is_text()) {
    Values items;
    for_each_index([&](std::int64_t index) { items.push_back(subject.items()[index]); });
    return budget.made(sequence(subject.is_list() ? subject.type() : Type::list, std::move(items)));
  }
  if (stride == 1)
    return budget.made(text_like(subject, std::string(stretch_of(subject, begin, std::max(begin, end)))));
  budget.spend_on_bytes(subject.weight());
  std::u32string codes;
  for (std::string_view rest = subject.as_text(); !rest.empty();) codes += take_first(rest);
  std::string out;
  for_each_index([&](std::int64_t index) { append_character(out, codes[index]); });
  return text_like(subject, std::move(out));
}

std::int64_t length_of(const Value& subject) {
  if (subject.is_text()) {
    TextObject& object = *subject.object<TextObject>();
    if (object.length < 0) object.length = count_characters(object.text);
    return object.length;
  }
  if (subject.is_undefined()) return 0;
  if (subject.is_dict()) return std::ssize(subject.members());
  if (subject.type() == Type::loop) return subject.object<Loop>()->length();
  if (!subject.has_items() || subject.type() == Type::generator) throw wrong_type(subject, "something with a length");
  return std::ssize(subject.items());
}

bool is_iterable(const Value& subject) {
  return subject.has_items() || subject.is_text() || subject.is_dict() || subject.is_undefined();
}

Value iterated(const Value& subject, Budget& budget) {
  if (!is_iterable(subject)) throw wrong_type(subject, "something to loop over");
  Values items;
  if (subject.type() == Type::generator) {
    ListObject& source = *subject.object<ListObject>();
    const std::size_t taken = std::exchange(source.taken, source.items.size());
    if (taken == 0) return subject;
    items.assign(source.items.begin() + static_cast<std::ptrdiff_t>(taken), source.items.end());
  } else if (subject.has_items()) {
    return subject;
  } else if (subject.is_dict()) {
    for (std::size_t index = 0; index < subject.members().size(); ++index)
      items.push_back(subject.object<DictObject>()->key(index));
  } else if (subject.is_text()) {
    budget.allow(value_weight, length_of(subject));
    for (std::string_view rest = subject.as_text(); !rest.empty();) {
      const std::size_t size = character_offset(rest, 1);
      items.push_back(text(std::string(rest.substr(0, size))));
      rest.remove_prefix(size);
    }
  }
  return budget.made(list(std::move(items)));
}

}  // namespace keel::jinja
