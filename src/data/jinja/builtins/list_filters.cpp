#include <unordered_set>

#include "base/text.h"
#include "data/jinja/builtins/builtin.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/characters.h"
#include "data/jinja/python/operators.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

Values subject_items(const Call& call) {
  const Value all = iterated(call.subject, call.budget());
  call.budget().spend(std::ssize(all.items()));
  return all.items();
}

Value generator(Values items) { return sequence(Type::generator, std::move(items)); }

/// Follows an `attribute` argument, such as "function.name" or "parts.0", from an item.
class Getter {
 public:
  explicit Getter(const Value& attribute, bool keeps_case = true, Value otherwise = none())
      : keeps_case_(keeps_case), otherwise_(std::move(otherwise)) {
    if (!attribute.is_text()) {
      if (!attribute.is_none()) path_.push_back(attribute);
      return;
    }
    for (std::string& part : split(attribute.as_text(), '.')) {
      const std::optional<int> index = parse_count(part);
      path_.push_back(index ? integer(*index) : text(std::move(part)));
    }
  }

  Value operator()(Value item) const {
    for (const Value& key : path_) {
      item = item_of(item, key);
      if (item.is_undefined() && !otherwise_.is_none()) item = otherwise_;
    }
    return keeps_case_ || !item.is_text() ? item : text(recase(item.as_text(), Casing::lower));
  }

 private:
  Values path_;
  bool keeps_case_;
  Value otherwise_;
};

template <typename Key>
Values sorted_by(const Values& items, const Key& key, bool is_reversed, Budget& budget) {
  std::vector<std::pair<Value, Value>> keyed;
  keyed.reserve(items.size());
  for (const Value& item : items) keyed.emplace_back(budget.made(key(item)), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return compare(is_reversed ? Operator::greater : Operator::less, a.first, b.first, budget);
  });
  Values sorted;
  sorted.reserve(items.size());
  for (auto& entry : keyed) sorted.push_back(std::move(entry.second));
  return sorted;
}

Value filter_sort(Call& call) {
  std::vector<Getter> getters;
  if (call.has(2) && call[2].is_text()) {
    for (const std::string& attribute : split(call[2].as_text(), ','))
      getters.emplace_back(text(attribute), call.flag(1));
  } else {
    getters.emplace_back(call.get(2, none()), call.flag(1));
  }
  const auto key = [&](const Value& item) {
    Values parts;
    for (const Getter& getter : getters) parts.push_back(getter(item));
    return list(std::move(parts));
  };
  return list(sorted_by(subject_items(call), key, call.flag(0), call.budget()));
}

Value filter_dictsort(Call& call) {
  const std::string by = call.has(1) ? call[1].as_text() : "key";
  if (by != "key" && by != "value") throw bad_input("'dictsort' sorts by key or by value");
  const Value pairs = call_method(call.runtime, call.subject, "items");
  return list(
      sorted_by(pairs.items(), Getter(integer(by == "key" ? 0 : 1), call.flag(0)), call.flag(2), call.budget()));
}

Value filter_groupby(Call& call) {
  const Getter key(call[0], call.flag(2), call.get(1, none()));
  const Getter shown_key(call[0], true, call.get(1, none()));
  const Values items = sorted_by(subject_items(call), key, false, call.budget());
  Values groups;
  for (auto begin = items.begin(); begin != items.end();) {
    const Value shared = key(*begin);
    const auto end = std::find_if(begin + 1, items.end(), [&](const Value& item) { return key(item) != shared; });
    groups.push_back(tuple({shown_key(*begin), list(Values(begin, end))}));
    begin = end;
  }
  return list(std::move(groups));
}

Value filter_unique(Call& call) {
  const Getter key(call.get(1, none()), call.flag(0));
  std::unordered_set<std::string> seen;
  Values kept;
  for (const Value& item : subject_items(call)) {
    std::string name = key_name(key(item));
    call.budget().spend_on_bytes(std::ssize(name));
    if (seen.insert(std::move(name)).second) kept.push_back(item);
  }
  return generator(std::move(kept));
}

template <Operator beats>
Value filter_extreme(Call& call) {
  const Getter key(call.get(1, none()), call.flag(0));
  const Values items = subject_items(call);
  const auto best = std::ranges::min_element(
      items, [&](const Value& a, const Value& b) { return compare(beats, key(a), key(b), call.budget()); });
  return best == items.end() ? Value() : *best;
}

Value filter_sum(Call& call) {
  const Getter term(call.get(0, none()));
  Value total = call.get(1, integer(0));
  for (const Value& item : subject_items(call))
    total = calculate(Operator::add, std::move(total), term(item), call.budget());
  return total;
}

Value filter_join(Call& call) {
  const Getter part(call.get(1, none()));
  Values parts = subject_items(call);
  for (Value& item : parts) item = as_text_value(part(item));
  return call_method(call.runtime, text(to_text(call.get(0, {}))), "join", {list(std::move(parts))});
}

/// Applies the filter or test that the argument at `position` names, with the arguments after it.
Value apply_named(const Call& call, std::size_t position, const Builtin& builtin, Value item) {
  const auto rest = call.positional.begin() + static_cast<std::ptrdiff_t>(position) + 1;
  Call inner{call.runtime, std::move(item), Values(rest, call.positional.end()), call.named};
  return invoke(builtin, inner);
}

Value filter_map(Call& call) {
  if (!call.subject.is_true()) return generator({});
  Values items = subject_items(call);
  if (call.positional.empty()) {
    const Value options = dict(call.named);
    if (options.find("attribute").is_undefined()) throw bad_input("'map' needs a filter or an attribute");
    const Value otherwise = options.find("default");
    const Getter getter(options.find("attribute"), true, otherwise.is_undefined() ? none() : otherwise);
    for (Value& item : items) item = getter(item);
  } else {
    const Builtin* filter = find_filter(call[0].as_text());
    if (!filter) throw unknown_builtin("filter", call[0].as_text());
    if (call.positional.size() > deepest_value) throw bad_input("'map' is given too many arguments");
    for (Value& item : items) item = apply_named(call, 0, *filter, item);
  }
  return generator(std::move(items));
}

template <bool wanted, bool has_attribute>
Value filter_select(Call& call) {
  if (!call.subject.is_true()) return generator({});
  constexpr std::size_t position = has_attribute ? 1 : 0;
  const Getter getter(has_attribute ? call[0] : none());
  const Builtin* test = call.has(position) ? find_test(call[position].as_text()) : nullptr;
  if (call.has(position) && !test) throw unknown_builtin("test", call[position].as_text());
  Values items = subject_items(call);
  std::erase_if(items, [&](const Value& item) {
    return (test ? apply_named(call, position, *test, getter(item)) : getter(item)).is_true() != wanted;
  });
  return generator(std::move(items));
}

Value filter_first(Call& call) {
  if (call.subject.type() == Type::generator) {
    ListObject& source = *call.subject.object<ListObject>();
    return source.taken < source.items.size() ? source.items[source.taken++] : Value();
  }
  if (call.subject.is_text()) return item_of(call.subject.with_type(Type::text), integer(0));
  const Value all = iterated(call.subject, call.budget());
  return all.items().empty() ? Value() : all.items().front();
}

Value filter_last(Call& call) {
  if (call.subject.type() == Type::generator) throw wrong_type(call.subject, "a list");
  if (call.subject.is_text()) return item_of(call.subject, integer(-1));
  const Value all = iterated(call.subject, call.budget());
  return all.items().empty() ? Value() : all.items().back();
}

Value filter_reverse(Call& call) {
  if (call.subject.is_text()) return slice_of(call.subject, none(), none(), integer(-1), call.budget());
  Values items = subject_items(call);
  std::ranges::reverse(items);
  return sequence(call.subject.type() == Type::generator ? Type::list : Type::generator, std::move(items));
}

Value filter_items(Call& call) {
  return call.subject.is_undefined() ? generator({})
                                     : call_method(call.runtime, call.subject, "items").with_type(Type::generator);
}

std::int64_t positive_count(const Call& call) {
  if (call[0].as_integer() < 1) throw bad_input("a count must be positive");
  return call[0].as_integer();
}

Value filter_batch(Call& call) {
  const std::int64_t size = positive_count(call);
  const Values items = subject_items(call);
  Values batches;
  for (auto begin = items.begin(); begin != items.end();) {
    Values batch(begin, begin + std::min<std::int64_t>(size, items.end() - begin));
    begin += std::ssize(batch);
    if (call.is_set(1)) {
      call.budget().allow(call[1].weight(), size);
      call.budget().spend(size);
      batch.resize(size, call[1]);
    }
    batches.push_back(list(std::move(batch)));
  }
  return generator(std::move(batches));
}

Value filter_slice(Call& call) {
  const std::int64_t count = positive_count(call);
  call.budget().allow(value_weight, count);
  const Values items = subject_items(call);
  Values columns;
  auto begin = items.begin();
  for (std::int64_t index = 0; index < count; ++index) {
    const bool is_longer = index < std::ssize(items) % count;
    Values column(begin, begin + std::ssize(items) / count + (is_longer ? 1 : 0));
    begin += std::ssize(column);
    if (call.is_set(1) && !is_longer) column.push_back(call[1]);
    columns.push_back(list(std::move(column)));
  }
  return generator(std::move(columns));
}

Value filter_attr(Call& call) {
  return call.subject.is_dict() && !find_method(call.subject, call[0].as_text()) ? undefined(call[0])
                                                                                 : attribute_of(call.subject, call[0]);
}

Value filter_length(Call& call) { return integer(length_of(call.subject)); }

constexpr Builtin list_filter_table[]{
    {"length", "", 0, filter_length},
    {"count", "", 0, filter_length},
    {"list", "", 0, [](Call& call) { return list(subject_items(call)); }},
    {"items", "", 0, filter_items},
    {"first", "", 0, filter_first},
    {"last", "", 0, filter_last},
    {"reverse", "", 0, filter_reverse},
    {"join", "d attribute", 0, filter_join},
    {"map", "*", 0, filter_map},
    {"select", "*", 0, filter_select<true, false>},
    {"reject", "*", 0, filter_select<false, false>},
    {"selectattr", "*", 1, filter_select<true, true>},
    {"rejectattr", "*", 1, filter_select<false, true>},
    {"sort", "reverse case_sensitive attribute", 0, filter_sort},
    {"dictsort", "case_sensitive by reverse", 0, filter_dictsort},
    {"groupby", "attribute default case_sensitive", 1, filter_groupby},
    {"unique", "case_sensitive attribute", 0, filter_unique},
    {"min", "case_sensitive attribute", 0, filter_extreme<Operator::less>},
    {"max", "case_sensitive attribute", 0, filter_extreme<Operator::greater>},
    {"sum", "attribute start", 0, filter_sum},
    {"batch", "linecount fill_with", 1, filter_batch},
    {"slice", "slices fill_with", 1, filter_slice},
    {"attr", "name", 1, filter_attr},
};

}  // namespace

std::span<const Builtin> list_filters() { return list_filter_table; }

}  // namespace keel::jinja
