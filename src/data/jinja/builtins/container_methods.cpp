#include "data/jinja/builtins/builtin.h"
#include "data/jinja/loop.h"

// The sandbox allows no method that changes a list or a dict.
namespace keel::jinja {
namespace {

template <typename Entry>
Value view_of(const Call& call, const char* label, const Entry& entry) {
  const DictObject& object = *call.subject.object<DictObject>();
  Values items;
  items.reserve(object.members.size());
  for (std::size_t index = 0; index < object.members.size(); ++index) items.push_back(entry(object, index));
  return sequence(Type::view, std::move(items), label);
}

Value dict_get(Call& call) {
  const Value* found = find_key(call.subject, call[0]);
  return found ? *found : call.get(1, none());
}

Value dict_items(Call& call) {
  return view_of(call, "dict_items", [](const DictObject& object, std::size_t index) {
    return tuple({object.key(index), object.members[index].second});
  });
}

Value dict_keys(Call& call) {
  return view_of(call, "dict_keys", [](const DictObject& object, std::size_t index) { return object.key(index); });
}

Value dict_values(Call& call) {
  return view_of(call, "dict_values",
                 [](const DictObject& object, std::size_t index) { return object.members[index].second; });
}

Value list_index(Call& call) {
  call.budget().spend_on_bytes(call.subject.weight());
  const Values& items = call.subject.items();
  const auto found = std::ranges::find(items, call[0]);
  if (found == items.end()) throw bad_input("index() does not find its item");
  return integer(found - items.begin());
}

Value list_count(Call& call) {
  call.budget().spend_on_bytes(call.subject.weight());
  return integer(std::ranges::count(call.subject.items(), call[0]));
}

Value same_value(Call& call) { return call.subject; }

constexpr Builtin dict_method_table[]{
    {"get", "key default", 1, dict_get}, {"items", "", 0, dict_items}, {"keys", "", 0, dict_keys},
    {"values", "", 0, dict_values},      {"copy", "", 0, same_value},
};

constexpr Builtin list_method_table[]{
    {"index", "value", 1, list_index},
    {"count", "value", 1, list_count},
    {"copy", "", 0, same_value},
};

constexpr Builtin loop_method_table[]{
    {"cycle", "*", 1, [](Call& call) { return call[call.subject.object<Loop>()->index() % call.positional.size()]; }},
    {"changed", "*", 0,
     [](Call& call) { return boolean(call.subject.object<Loop>()->note_change(tuple(call.positional))); }},
};

}  // namespace

std::span<const Builtin> dict_methods() { return dict_method_table; }
std::span<const Builtin> list_methods() { return list_method_table; }
std::span<const Builtin> loop_methods() { return loop_method_table; }

}  // namespace keel::jinja
