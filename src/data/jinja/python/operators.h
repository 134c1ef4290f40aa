#pragma once

#include "data/jinja/python/budget.h"

namespace keel::jinja {

enum class Operator : std::uint8_t {
  add,
  subtract,
  concatenate,
  multiply,
  divide,
  floor_divide,
  remainder,
  power,
  equal,
  unequal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in,
};

/// The operators up to `power`. Text or a list that nothing else holds grows in place, so that sums take linear time.
Value calculate(Operator operation, Value left, const Value& right, Budget& budget);
/// The others.
bool compare(Operator operation, const Value& left, const Value& right, Budget& budget);

Value negated(const Value& number);
/// Python's int() of a number.
Value truncated(const Value& number);

}  // namespace keel::jinja
