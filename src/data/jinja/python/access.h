#pragma once

#include "data/jinja/python/budget.h"

namespace keel::jinja {

/// `subject.name`: an attribute or a method, or failing that an item.
Value attribute_of(const Value& subject, const Value& name);
/// `subject[key]`: an item, or failing that an attribute or a method.
Value item_of(const Value& subject, const Value& key);
/// A bound that was left out is None.
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step, Budget& budget);

std::int64_t length_of(const Value& subject);
bool is_iterable(const Value& subject);
/// A value whose items() are those that a loop would see. It uses a generator up.
Value iterated(const Value& subject, Budget& budget);

}  // namespace keel::jinja
