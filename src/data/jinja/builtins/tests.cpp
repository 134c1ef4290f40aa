#include "data/jinja/builtins/builtin.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/operators.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

template <Type... types>
Value test_type(Call& call) {
  return boolean(((call.subject.type() == types) || ...));
}

template <Operator operation>
Value test_comparison(Call& call) {
  return boolean(compare(operation, call.subject, call[0], call.budget()));
}

Value leaves_remainder(Call& call, const Value& divisor, int remainder) {
  return boolean(calculate(Operator::remainder, call.subject, divisor, call.budget()) == integer(remainder));
}

constexpr Builtin test_table[]{
    {"defined", "", 0, [](Call& call) { return boolean(!call.subject.is_undefined()); }},
    {"undefined", "", 0, test_type<Type::undefined>},
    {"none", "", 0, test_type<Type::none>},
    {"boolean", "", 0, test_type<Type::boolean>},
    {"true", "", 0, [](Call& call) { return boolean(call.subject.is_same(boolean(true))); }},
    {"false", "", 0, [](Call& call) { return boolean(call.subject.is_same(boolean(false))); }},
    {"integer", "", 0, test_type<Type::integer, Type::big_integer>},
    {"float", "", 0, test_type<Type::real>},
    {"number", "", 0, [](Call& call) { return boolean(call.subject.is_number()); }},
    {"string", "", 0, test_type<Type::text, Type::markup>},
    {"escaped", "", 0, test_type<Type::markup>},
    {"mapping", "", 0, test_type<Type::dict>},
    {"sequence", "", 0,
     test_type<Type::undefined, Type::text, Type::markup, Type::list, Type::tuple, Type::range, Type::dict>},
    {"iterable", "", 0, [](Call& call) { return boolean(is_iterable(call.subject)); }},
    {"callable", "", 0, test_type<Type::undefined, Type::loop, Type::macro, Type::function>},
    {"lower", "", 0, [](Call& call) { return call_method(call.runtime, as_text_value(call.subject), "islower"); }},
    {"upper", "", 0, [](Call& call) { return call_method(call.runtime, as_text_value(call.subject), "isupper"); }},
    {"odd", "", 0, [](Call& call) { return leaves_remainder(call, integer(2), 1); }},
    {"even", "", 0, [](Call& call) { return leaves_remainder(call, integer(2), 0); }},
    {"divisibleby", "num", 1, [](Call& call) { return leaves_remainder(call, call[0], 0); }},
    {"sameas", "other", 1, [](Call& call) { return boolean(call.subject.is_same(call[0])); }},
    {"filter", "", 0,
     [](Call& call) { return boolean(call.subject.is_text() && find_filter(call.subject.as_text())); }},
    {"test", "", 0, [](Call& call) { return boolean(call.subject.is_text() && find_test(call.subject.as_text())); }},
    {"in", "seq", 1, test_comparison<Operator::in>},
    {"equalto", "b", 1, test_comparison<Operator::equal>},
    {"eq", "b", 1, test_comparison<Operator::equal>},
    {"==", "b", 1, test_comparison<Operator::equal>},
    {"ne", "b", 1, test_comparison<Operator::unequal>},
    {"!=", "b", 1, test_comparison<Operator::unequal>},
    {"lessthan", "b", 1, test_comparison<Operator::less>},
    {"lt", "b", 1, test_comparison<Operator::less>},
    {"<", "b", 1, test_comparison<Operator::less>},
    {"le", "b", 1, test_comparison<Operator::less_or_equal>},
    {"<=", "b", 1, test_comparison<Operator::less_or_equal>},
    {"greaterthan", "b", 1, test_comparison<Operator::greater>},
    {"gt", "b", 1, test_comparison<Operator::greater>},
    {">", "b", 1, test_comparison<Operator::greater>},
    {"ge", "b", 1, test_comparison<Operator::greater_or_equal>},
    {">=", "b", 1, test_comparison<Operator::greater_or_equal>},
};

}  // namespace

std::span<const Builtin> all_tests() { return test_table; }

}  // namespace keel::jinja
