#include "data/jinja/python/operators.h"

#include <cmath>
#include <compare>

#include "data/jinja/python/access.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

Error mismatch(std::string_view verb, const Value& left, const Value& right) {
  if (left.is_undefined() || right.is_undefined()) return wrong_type(left.is_undefined() ? left : right, "");
  return bad_input("it cannot {} {} and {}", verb, type_name(left), type_name(right));
}

Value joined_texts(Value left, std::string_view right, Budget& budget) {
  budget.allow(left.weight() + std::ssize(right));
  budget.spend_on_bytes(std::ssize(right) + (left.is_sole_owner() ? 0 : left.weight()));
  if (!left.is_sole_owner()) {
    std::string copy;
    copy.reserve(left.as_text().size() + right.size() + 64);
    copy += left.as_text();
    left = text_like(left, std::move(copy));
  }
  TextObject& object = *left.object<TextObject>();
  object.text += right;
  object.weight += std::ssize(right);
  object.length.store(-1, std::memory_order_relaxed);
  return left;
}

Value joined_lists(Value left, const Value& right, Budget& budget) {
  budget.allow(left.weight() + right.weight());
  budget.spend(std::ssize(right.items()));
  if (!left.is_sole_owner()) left = budget.made(sequence(left.type(), left.items()));
  ListObject& object = *left.object<ListObject>();
  for (const Value& item : right.items()) {
    object.hold(item);
    object.items.push_back(item);
  }
  return left;
}

Value repeated(const Value& part, std::int64_t count, Budget& budget) {
  if (!part.is_true()) return part;
  budget.allow(part.weight() - value_weight, count);
  if (part.is_text()) {
    std::string out;
    for (; count > 0; --count) out += part.as_text();
    return budget.made(text_like(part, std::move(out)));
  }
  Values items;
  for (; count > 0; --count) items.insert(items.end(), part.items().begin(), part.items().end());
  return budget.made(sequence(part.type(), std::move(items)));
}

Value calculate_reals(Operator operation, double a, double b) {
  if (operation == Operator::add) return real(a + b);
  if (operation == Operator::subtract) return real(a - b);
  if (operation == Operator::multiply) return real(a * b);
  if (operation == Operator::power) {
    const double result = std::pow(a, b);
    if (!std::isfinite(result) && std::isfinite(a) && std::isfinite(b)) throw bad_input("a power is out of range");
    return real(result);
  }
  if (b == 0) throw bad_input("it divides by zero");
  if (operation == Operator::divide) return real(a / b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  if (operation == Operator::floor_divide) return real(std::round((a - rest) / b));
  return real(rest == 0 ? std::copysign(0.0, b) : rest);
}

Value calculate_integers(Operator operation, WideInteger a, WideInteger b) {
  WideInteger result = 1;
  bool overflows = false;
  if (operation == Operator::add) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (operation == Operator::subtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (operation == Operator::multiply) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (operation == Operator::power) {
    for (; b > 0 && !overflows; b /= 2) {
      overflows = b % 2 == 1 && __builtin_mul_overflow(result, a, &result);
      overflows = overflows || (b > 1 && __builtin_mul_overflow(a, a, &a));
    }
  } else {
    if (b == 0) throw bad_input("it divides by zero");
    const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
    result = operation == Operator::floor_divide ? a / b - (rounds_down ? 1 : 0) : a % b + (rounds_down ? b : 0);
  }
  if (overflows) throw bad_input("an integer is too large");
  return wide_integer(result);
}

std::partial_ordering order(const Value& left, const Value& right) {
  if (left.type() == Type::integer && right.type() == Type::integer) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is_text() && right.is_text()) return left.as_text() <=> right.as_text();
  if (!left.is_list() || left.type() != right.type()) throw mismatch("compare", left, right);
  const auto [a, b] = std::ranges::mismatch(left.items(), right.items());
  if (a != left.items().end() && b != right.items().end()) return order(*a, *b);
  return left.items().size() <=> right.items().size();
}

bool contains(const Value& container, const Value& part, Budget& budget) {
  if (container.is_dict()) return find_key(container, part);
  budget.spend_on_bytes(container.weight());
  if (container.is_text()) return container.as_text().find(part.as_text()) != std::string::npos;
  if (container.type() == Type::generator) {
    ListObject& source = *container.object<ListObject>();
    while (source.taken < source.items.size()) {
      if (source.items[source.taken++] == part) return true;
    }
    return false;
  }
  const Value all = iterated(container, budget);
  return std::ranges::find(all.items(), part) != all.items().end();
}

}  // namespace

Value calculate(Operator operation, Value left, const Value& right, Budget& budget) {
  if (operation == Operator::concatenate) {
    if (left.type() != Type::text) left = budget.made(text(to_text(left)));
    return joined_texts(std::move(left), as_text_value(right).as_text(), budget);
  }
  if (left.is_number() && right.is_number()) {
    const bool is_whole = left.is_integer() && right.is_integer() && operation != Operator::divide &&
                          (operation != Operator::power || right.as_real() >= 0);
    return is_whole ? calculate_integers(operation, as_wide_integer(left), as_wide_integer(right))
                    : calculate_reals(operation, left.as_real(), right.as_real());
  }
  if (operation == Operator::add) {
    if (left.type() == Type::text && right.type() == Type::text)
      return joined_texts(std::move(left), right.as_text(), budget);
    if (left.is_text() && right.is_text()) return joined_texts(escaped(left), escaped(right).as_text(), budget);
    if (left.is_list() && left.type() == right.type()) return joined_lists(std::move(left), right, budget);
    throw mismatch("add", left, right);
  }
  if (operation == Operator::multiply) {
    if ((left.is_text() || left.is_list()) && right.is_integer()) return repeated(left, right.as_integer(), budget);
    if ((right.is_text() || right.is_list()) && left.is_integer()) return repeated(right, left.as_integer(), budget);
  }
  if (operation == Operator::remainder && left.is_text()) return budget.made(format_with_percent(left, right, budget));
  throw mismatch("calculate with", left, right);
}

bool compare(Operator operation, const Value& left, const Value& right, Budget& budget) {
  if (operation >= Operator::in) return contains(right, left, budget) == (operation == Operator::in);
  budget.spend_on_bytes(std::min(left.weight(), right.weight()));
  if (operation <= Operator::unequal) return (left == right) == (operation == Operator::equal);
  const std::partial_ordering result = order(left, right);
  if (operation == Operator::less) return result < 0;
  if (operation == Operator::less_or_equal) return result <= 0;
  return operation == Operator::greater ? result > 0 : result >= 0;
}

Value negated(const Value& number) {
  return number.is_integer() ? wide_integer(-as_wide_integer(number)) : real(-number.as_real());
}

Value truncated(const Value& number) {
  if (number.is_integer()) return number.type() == Type::boolean ? integer(number.as_integer()) : number;
  if (!std::isfinite(number.as_real())) throw bad_input("{} is no integer", to_repr(number));
  return integer_from_digits(fmt::format("{:.0f}", std::trunc(number.as_real())));
}

}  // namespace keel::jinja
