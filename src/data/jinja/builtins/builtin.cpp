#include "data/jinja/builtins/builtin.h"

#include "base/text.h"

namespace keel::jinja {
namespace {

const Builtin* find_in(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

void place_arguments(const Builtin& builtin, Call& call) {
  const auto most = builtin.parameters.empty() ? 0 : std::ranges::count(builtin.parameters, ' ') + 1;
  if (std::ssize(call.positional) > most) throw bad_input("'{}' is given too many arguments", builtin.name);
  if (call.named.empty()) return;
  const std::vector<std::string> names = split(builtin.parameters, ' ');
  for (auto& [name, value] : call.named) {
    const std::size_t position = std::ranges::find(names, name) - names.begin();
    if (std::cmp_greater_equal(position, most) || call.has(position))
      throw bad_input("'{}' cannot take the argument '{}'", builtin.name, printable(name));
    for (; call.positional.size() <= position; call.positional.emplace_back())
      call.skipped |= 1U << call.positional.size();
    call.positional[position] = std::move(value);
    call.skipped &= ~(1U << position);
  }
}

}  // namespace

Value function(const Builtin& builtin, const Value& subject) {
  auto object = std::make_shared<FunctionObject>();
  object->builtin = &builtin;
  object->subject = subject;
  object->hold(subject);
  return {Type::function, 0, std::move(object)};
}

Value invoke(const Builtin& builtin, Call& call) {
  if (builtin.parameters != "*") place_arguments(builtin, call);
  for (std::size_t position = 0; position < builtin.required; ++position) {
    if (!call.has(position)) throw bad_input("'{}' is given too few arguments", builtin.name);
  }
  call.budget().spend(1);
  if (call.subject.is_text()) call.budget().spend_on_bytes(call.subject.weight());
  return call.budget().made(builtin.run(call));
}

const Builtin* find_filter(std::string_view name) {
  for (const auto table : {text_filters(), list_filters(), number_filters()}) {
    if (const Builtin* found = find_in(table, name)) return found;
  }
  return nullptr;
}

const Builtin* find_test(std::string_view name) { return find_in(all_tests(), name); }
const Builtin* find_global(std::string_view name) { return find_in(global_functions(), name); }

const Builtin* find_method(const Value& subject, std::string_view name) {
  if (subject.is_dict()) return find_in(dict_methods(), name);
  if (subject.is_text()) return find_in(text_methods(), name);
  if (subject.is_list()) return find_in(list_methods(), name);
  return subject.type() == Type::loop ? find_in(loop_methods(), name) : nullptr;
}

Error unknown_builtin(std::string_view kind, std::string_view name) {
  return bad_input("it uses the unknown {} '{}'", kind, printable(name));
}

Value call_method(Runtime& runtime, const Value& subject, std::string_view name, Values arguments) {
  const Builtin* method = find_method(subject, name);
  if (!method) throw wrong_type(subject, fmt::format("something with {}()", name));
  Call call{runtime, subject, std::move(arguments)};
  return invoke(*method, call);
}

}  // namespace keel::jinja
