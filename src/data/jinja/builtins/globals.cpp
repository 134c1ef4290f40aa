#include <ctime>

#include "base/text.h"
#include "data/jinja/builtins/builtin.h"
#include "data/jinja/python/access.h"
#include "data/jinja/python/printing.h"

namespace keel::jinja {
namespace {

/// The sandbox's limit.
constexpr std::int64_t longest_range = 100'000;
/// 26 July 2024, the date that Llama 3's templates print where there is no clock.
constexpr std::time_t fixed_moment = 1'721'952'000;

Value make_range(Call& call) {
  const std::int64_t start = call.has(1) ? call[0].as_integer() : 0;
  const std::int64_t stop = call[call.has(1) ? 1 : 0].as_integer();
  const std::int64_t step = call.integer_or(2, 1);
  if (step == 0) throw bad_input("a range has a step of zero");
  Values items;
  for (WideInteger at = start; step > 0 ? at < stop : at > stop; at += step) {
    if (std::ssize(items) == longest_range) throw bad_input("a range is longer than {}", with_commas(longest_range));
    items.push_back(wide_integer(at));
  }
  return sequence(
      Type::range, std::move(items),
      step == 1 ? fmt::format("range({}, {})", start, stop) : fmt::format("range({}, {}, {})", start, stop, step));
}

Value make_dict_from_arguments(Call& call) {
  if (call.positional.empty()) return dict(std::move(call.named));
  if (call.has(1)) throw bad_input("a dict is made from one value at most");
  if (call[0].is_undefined()) throw wrong_type(call[0], "");
  const Value given =
      call[0].is_dict() ? call_method(call.runtime, call[0], "items") : iterated(call[0], call.budget());
  std::vector<std::pair<Value, Value>> pairs;
  for (const Value& entry : given.items()) {
    const Value pair = iterated(entry, call.budget());
    if (pair.items().size() != 2) throw bad_input("a dict is made from pairs");
    pairs.emplace_back(pair.items()[0], pair.items()[1]);
  }
  for (const auto& [name, value] : call.named) pairs.emplace_back(text(name), value);
  return dict_of_pairs(pairs);
}

Value new_namespace(Runtime& runtime, Members members) {
  runtime.budget.spend(8 + std::ssize(members));
  NamespaceObject& object = runtime.namespaces.emplace_front();
  object.members = std::move(members);
  return {Type::name_space, 0, {std::shared_ptr<Object>(), &object}};
}

Value make_namespace(Call& call) {
  return new_namespace(call.runtime, call.positional.empty() ? std::move(call.named)
                                                             : Members(make_dict_from_arguments(call).members()));
}

Value next_separator(Call& call) {
  NamespaceObject& state = *call.subject.object<NamespaceObject>();
  const Value separator = state["sep"];
  return std::exchange(state["next"], separator);
}

Value make_joiner(Call& call) {
  static constexpr Builtin join{"joiner", "", 0, next_separator};
  return function(join, new_namespace(call.runtime, {{"sep", call.get(0, text(", "))}, {"next", text("")}}));
}

/// Gives the item that was current.
Value move_cycler(const Value& cycler, bool is_reset) {
  NamespaceObject& state = *cycler.object<NamespaceObject>();
  const Value items = state["items"];
  if (items.items().empty()) throw bad_input("a cycler has no items");
  const std::size_t position =
      is_reset ? 0 : (static_cast<std::size_t>(state["pos"].as_integer()) + 1) % items.items().size();
  state["pos"] = integer(static_cast<std::int64_t>(position));
  const Value previous = std::exchange(state["current"], items.items()[position]);
  return is_reset ? none() : previous;
}

Value make_cycler(Call& call) {
  static constexpr Builtin next{"next", "", 0, [](Call& inner) { return move_cycler(inner.subject, false); }};
  static constexpr Builtin reset{"reset", "", 0, [](Call& inner) { return move_cycler(inner.subject, true); }};
  Value cycler = new_namespace(call.runtime, {{"items", tuple(call.positional)}});
  (*cycler.object<NamespaceObject>())["next"] = function(next, cycler);
  (*cycler.object<NamespaceObject>())["reset"] = function(reset, cycler);
  move_cycler(cycler, true);
  return cycler;
}

Value raise_exception(Call& call) { throw bad_input("it raises the error \"{}\"", printable(to_text(call[0]), 500)); }

Value strftime_now(Call& call) {
  const bool is_fixed = call.runtime.now.is_undefined();
  const std::time_t seconds = is_fixed ? fixed_moment : call.runtime.now.as_integer();
  std::tm moment{};
  if (!(is_fixed ? gmtime_r(&seconds, &moment) : localtime_r(&seconds, &moment)))
    throw bad_input("the time is out of range");
  // Python fills these in itself, and its clock has no time zone.
  const std::string& pattern = call[0].as_text();
  std::string rest;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const std::string code = pattern.substr(at, pattern[at] == '%' ? 2 : 1);
    if (code != "%z" && code != "%Z") rest += code == "%f" ? "000000" : code;
    at += code.size() - 1;
  }
  call.budget().allow(std::ssize(rest), 32);
  std::string out(rest.size() * 32 + 1, '\0');
  call.budget().spend_on_bytes(std::ssize(out));
  out.resize(std::strftime(out.data(), out.size(), rest.c_str(), &moment));
  return text(std::move(out));
}

constexpr Builtin global_table[]{
    {"range", "start stop step", 1, make_range},
    {"dict", "*", 0, make_dict_from_arguments},
    {"namespace", "*", 0, make_namespace},
    {"joiner", "sep", 0, make_joiner},
    {"cycler", "*", 1, make_cycler},
    {"raise_exception", "message", 1, raise_exception},
    {"strftime_now", "format", 1, strftime_now},
};

}  // namespace

std::span<const Builtin> global_functions() { return global_table; }

}  // namespace keel::jinja
