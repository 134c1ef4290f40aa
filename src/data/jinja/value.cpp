#include "data/jinja/value.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"
#include "data/text_stream.h"

namespace keel::jinja {
namespace {

using Type = Value::Type;

constexpr std::int64_t max_weight = 1 << 20;
constexpr std::int64_t max_number = std::int64_t{1} << 31;
constexpr std::size_t nowhere = std::string_view::npos;

std::int64_t limited(std::int64_t weight) {
  if (weight > max_weight) throw bad_input("it builds a value that is too large");
  return weight;
}

std::int64_t weight_inside(const Value& value) {
  // Only through one could a value come to hold itself.
  if (value.type == Type::name_space) throw bad_input("it stores a namespace in another value");
  return value.weight;
}

bool is_missing(const Value& value) { return value.type == Type::undefined || value.type == Type::none; }
bool is_numeric(const Value& value) { return value.type == Type::number || value.type == Type::boolean; }

const std::string& only_text(const Value& value) {
  if (value.type != Type::text) throw bad_input("it uses something else as text");
  return value.text;
}

Value joined(const Values& parts, const std::string& separator) {
  std::string whole;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    limited(std::ssize(whole.append(i > 0 ? separator : "").append(to_text(parts[i]))));
  }
  return text(whole);
}

Values split_at(std::string_view rest, const std::string& separator, const Value& most) {
  if (separator.empty()) throw bad_input("it splits at an empty text");
  Values parts;
  const std::int64_t cuts = is_missing(most) ? -1 : to_number(most);
  for (std::size_t at = 0; std::ssize(parts) != cuts && (at = rest.find(separator)) != nowhere;) {
    parts.push_back(text(std::string(rest.substr(0, at))));
    rest.remove_prefix(at + separator.size());
  }
  parts.push_back(text(std::string(rest)));
  return parts;
}

Value stripped(std::string_view rest, const Value& characters, bool at_start, bool at_end) {
  if (is_missing(characters)) {
    if (at_start) rest = trim_start(rest);
    if (at_end) rest = trim_end(rest);
  } else {
    if (at_start) rest.remove_prefix(std::min(rest.find_first_not_of(only_text(characters)), rest.size()));
    if (at_end) rest = rest.substr(0, rest.find_last_not_of(only_text(characters)) + 1);
  }
  return text(std::string(rest));
}

std::string upper_case(std::string word) {
  for (char& c : word) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return word;
}

Value text_method(const std::string& name, const std::string& subject, const Arguments& arguments) {
  const Value first = arguments.at(0);
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(subject, first, name != "rstrip", name != "lstrip");
  if (name == "lower") return text(lower_case(subject));
  if (name == "upper") return text(upper_case(subject));
  if (name == "capitalize" || (name == "title" && subject.find(' ') == nowhere))
    return text(upper_case(subject.substr(0, 1)) + lower_case(subject).erase(0, 1));
  if (name == "split") return list(split_at(subject, only_text(first), arguments.at(1, "maxsplit")));
  if (name == "replace")
    return joined(split_at(subject, only_text(first), arguments.at(2)), only_text(arguments.at(1)));
  if (name == "join") return joined(items_of(first), subject);
  if (name != "startswith" && name != "endswith") throw bad_input("it uses `{}`", name);
  return boolean(std::ranges::any_of(first.items ? *first.items : Values{first}, [&](const Value& part) {
    return name == "startswith" ? subject.starts_with(only_text(part)) : subject.ends_with(only_text(part));
  }));
}

Value selected(const std::string& filter, const Value& subject, const Arguments& arguments) {
  const std::size_t test = filter.ends_with("attr") ? 1 : 0;
  Values kept;
  for (const Value& item : items_of(subject)) {
    const Value tested = test == 1 ? item_of(item, arguments.at(0)) : item;
    const bool passes = is_missing(arguments.at(test))
                            ? tested.is_true()
                            : passes_test(only_text(arguments.at(test)), tested, arguments.at(test + 1));
    if (passes == filter.starts_with("select")) kept.push_back(item);
  }
  return list(kept);
}

Value arithmetic(const std::string& symbol, std::int64_t a, std::int64_t b) {
  if (symbol == "+") return number(a + b);
  if (symbol == "-") return number(a - b);
  if (symbol == "*") return number(a * b);
  if (symbol == "<") return boolean(a < b);
  if (symbol == "<=") return boolean(a <= b);
  if (symbol == ">") return boolean(a > b);
  if (symbol == ">=") return boolean(a >= b);
  if (symbol == "/" || b == 0) throw bad_input("it divides {} by {}", a, b);
  const std::int64_t remainder = (a % b + b) % b;
  return number(symbol == "%" ? remainder : (a - remainder) / b);
}

}  // namespace

bool Value::is_true() const {
  return number != 0 || !text.empty() || (items && !items->empty()) || (members && !members->empty());
}

bool Value::operator==(const Value& other) const {
  if (is_numeric(*this) && is_numeric(other)) return number == other.number;
  if (type != other.type || type == Type::name_space) return type == other.type && members == other.members;
  return text == other.text && (!items || *items == *other.items) && (!members || *members == *other.members);
}

Value none() { return {.type = Type::none}; }

Value boolean(bool truth) { return {.type = Type::boolean, .number = truth ? 1 : 0}; }

Value number(std::int64_t value) {
  if (std::abs(value) > max_number) throw bad_input("it builds a number that is too large");
  return {.type = Type::number, .number = value};
}

Value text(std::string value) {
  const std::int64_t weight = limited(1 + std::ssize(value));
  return {.type = Type::text, .text = std::move(value), .weight = weight};
}

Value list(Values items) {
  std::int64_t weight = 1;
  for (const Value& item : items) weight += weight_inside(item);
  return {.type = Type::list, .items = std::make_shared<Values>(std::move(items)), .weight = limited(weight)};
}

Value map(Variables members) {
  std::int64_t weight = 1;
  for (const auto& [name, member] : members) weight += std::ssize(name) + weight_inside(member);
  return {.type = Type::map, .members = std::make_shared<Variables>(std::move(members)), .weight = limited(weight)};
}

Value Arguments::at(std::size_t position, const std::string& name) const {
  return position < positional.size() ? positional[position] : named.contains(name) ? named.at(name) : Value{};
}

std::string to_text(const Value& value) {
  if (value.items || value.members) throw bad_input("it prints a list or a map");
  if (value.type == Type::none) return "None";
  if (value.type == Type::boolean) return value.is_true() ? "True" : "False";
  return value.type == Type::number ? std::to_string(value.number) : value.text;
}

std::int64_t to_number(const Value& value) {
  if (!is_numeric(value)) throw bad_input("it uses something else as a number");
  return value.number;
}

Values items_of(const Value& value) {
  if (value.items) return *value.items;
  Values items;
  if (value.type == Type::map) {
    for (const auto& [name, member] : *value.members) items.push_back(text(name));
  } else if (value.type != Type::undefined) {
    for (const char c : only_text(value)) items.push_back(text({c}));
  }
  return items;
}

Value item_of(const Value& subject, const Value& key) {
  if (subject.type == Type::undefined) throw bad_input("it looks for `{}` in nothing", printable(to_text(key)));
  if (subject.members) return subject.members->contains(key.text) ? subject.members->at(key.text) : Value{};
  if (key.type != Type::number || is_missing(subject)) return {};
  const Values items = items_of(subject);
  const std::int64_t at = key.number < 0 ? key.number + std::ssize(items) : key.number;
  return at >= 0 && at < std::ssize(items) ? items[at] : Value{};
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  const Values items = items_of(subject);
  const std::int64_t stride = is_missing(step) ? 1 : to_number(step);
  if (stride == 0) throw bad_input("it slices with a step of 0");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + std::ssize(items);
  const auto bound = [&](const Value& given, std::int64_t usual) {
    if (is_missing(given)) return usual;
    return std::clamp(to_number(given) + (given.number < 0 ? std::ssize(items) : 0), low, high);
  };
  Values kept;
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  for (std::int64_t at = bound(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end; at += stride) {
    kept.push_back(items[at]);
  }
  return subject.type == Type::text ? joined(kept, "") : list(kept);
}

Value operate(const std::string& symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return boolean((left == right) == (symbol == "=="));
  if (symbol == "~") return text(to_text(left) + to_text(right));
  if (symbol == "in" && right.type == Type::text) return boolean(right.text.find(only_text(left)) != nowhere);
  if (symbol == "in") return boolean(std::ranges::count(items_of(right), left) > 0);
  if (symbol == "+" && left.type == Type::text) return text(left.text + only_text(right));
  if (symbol == "+" && left.items && right.items) {
    Values both = *left.items;
    both.insert(both.end(), right.items->begin(), right.items->end());
    return list(both);
  }
  return arithmetic(symbol, to_number(left), to_number(right));
}

bool passes_test(const std::string& name, const Value& subject, const Value& argument) {
  const Type type = subject.type;
  if (name == "defined" || name == "undefined") return (type == Type::undefined) == (name == "undefined");
  if (name == "none") return type == Type::none;
  if (name == "string") return type == Type::text;
  if (name == "mapping") return type == Type::map;
  if (name == "boolean") return type == Type::boolean;
  if (name == "integer") return type == Type::number;
  if (name == "number") return is_numeric(subject);
  if (name == "true" || name == "false") return type == Type::boolean && subject.is_true() == (name == "true");
  if (name == "iterable" || name == "sequence") return !is_numeric(subject) && type != Type::none;
  if (name == "even" || name == "odd") return (to_number(subject) % 2 == 0) == (name == "even");
  if (name == "equalto" || name == "eq" || name == "==") return subject == argument;
  if (name == "ne" || name == "!=") return subject != argument;
  if (name == "in") return operate(name, subject, argument).is_true();
  throw bad_input("it uses the test `{}`", printable(name));
}

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (name == "length" || name == "count") return number(std::ssize(items_of(subject)));
  if (name == "string" || name == "safe") return text(to_text(subject));
  if (name == "list") return list(items_of(subject));
  if (name == "first" || name == "last") return item_of(list(items_of(subject)), number(name == "first" ? 0 : -1));
  if (name == "reverse") return slice_of(subject, {}, {}, number(-1));
  if (name == "items") return call_method(name, subject, arguments);
  if (name == "join" && arguments.named.empty()) return joined(items_of(subject), to_text(arguments.at(0)));
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(name, subject, arguments);
  if (name == "default" || name == "d") {
    const bool is_given = arguments.at(1, "boolean").is_true() ? subject.is_true() : subject.type != Type::undefined;
    return is_given ? subject : arguments.at(0, "default_value");
  }
  if (name == "map" && arguments.named.contains("attribute")) {
    Values items = items_of(subject);
    for (Value& item : items) item = item_of(item, arguments.named.at("attribute"));
    return list(items);
  }
  if (subject.items || subject.members) throw bad_input("it uses `{}`", name);
  return text_method(name == "trim" ? "strip" : name, to_text(subject), arguments);
}

Value call_method(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (subject.type == Type::text) return text_method(name, subject.text, arguments);
  if (subject.type != Type::map) throw bad_input("it uses `{}`", name);
  if (name == "get") {
    const Value found = item_of(subject, arguments.at(0));
    return found.type != Type::undefined ? found : arguments.positional.size() > 1 ? arguments.at(1) : none();
  }
  if (name != "keys" && name != "values" && name != "items") throw bad_input("it uses `{}`", name);
  Values items;
  for (const auto& [key, member] : *subject.members) {
    items.push_back(name == "keys" ? text(key) : name == "values" ? member : list({text(key), member}));
  }
  return list(items);
}

}  // namespace keel::jinja
