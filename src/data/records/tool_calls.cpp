#include "data/records/tool_calls.h"

#include <algorithm>

#include "base/text.h"
#include "data/formats/text_stream.h"
#include "data/jinja/json.h"
#include "data/place.h"

namespace keel::records {
namespace {

jinja::Value parsed(const std::string& json, std::string_view what, const std::string& where) {
  jinja::Value value;
  if (complaint_of([&] { value = jinja::from_json(json); }).empty()) return value;
  throw bad_input("in {}, {} not valid JSON: `{}`. Correct or remove the record.", where, what, printable(json, 60));
}

jinja::Value read_call(const jinja::Value& given, const std::string& where) {
  jinja::Value call = as_function(given);
  jinja::Value function = call.find("function");
  if (!function.find("name").is_text())
    throw bad_input(R"({} has a tool call with no name. Write it as {{"name": "...", "arguments": {{...}}}}.)", where);
  jinja::Value arguments = function.find("arguments");
  if (arguments.is_undefined()) arguments = function.find("parameters");
  if (!arguments.is_true()) arguments = jinja::dict({});
  if (arguments.is_text()) parsed(arguments.as_text(), "a call's arguments are", where);
  if (!given.find("function").is_dict()) {
    function = jinja::dict({{"name", function.find("name")}});
    if (given.find("id").is_text()) call = with_member(call, "id", given.find("id"));
  }
  if (call.find("type").is_undefined()) call = with_member(call, "type", jinja::text("function"));
  return with_member(call, "function", with_member(function, "arguments", arguments));
}

}  // namespace

jinja::Value tool_calls_of(jinja::Value given, const std::string& where) {
  if (given.is_text()) given = parsed(given.as_text(), "the tool call is", where);
  jinja::Values calls = given.is_list() ? given.items() : jinja::Values{given};
  for (jinja::Value& call : calls) call = read_call(call, where);
  return jinja::list(std::move(calls));
}

Message calls_in_content(const Message& call, const std::string& where) {
  const std::string content = call.text();
  std::string_view json = trim_start(content);
  std::string thought;
  for (const ThoughtMarks& marks : thought_marks) {
    const std::size_t end = json.find(marks.closing);
    if (!json.starts_with(marks.opening) || end == std::string_view::npos) continue;
    json = trim_start(json.substr(end + marks.closing.size()));
    thought = content.substr(0, content.size() - json.size());
  }
  constexpr std::string_view open = "<tool_call>";
  constexpr std::string_view close = "</tool_call>";
  if (const std::size_t tag = json.find(open);
      tag != std::string_view::npos && !json.starts_with('{') && !json.starts_with('[')) {
    json.remove_prefix(tag);
    if (tag > 0) thought = trim_end(std::string_view(content).substr(0, content.size() - json.size()));
  }
  jinja::Values calls;
  do {
    const bool is_tagged = json.starts_with(open);
    if (is_tagged) json.remove_prefix(open.size());
    const std::size_t end = std::min(is_tagged ? json.find(close) : json.size(), json.size());
    const jinja::Value listed = tool_calls_of(jinja::text(std::string(json.substr(0, end))), where);
    calls.insert(calls.end(), listed.items().begin(), listed.items().end());
    json = trim_start(json.substr(std::min(end + close.size(), json.size())));
  } while (!json.empty());
  return {"assistant", jinja::text(thought), {{"tool_calls", jinja::list(std::move(calls))}}};
}

void add_calls(Message& answer, const Message& later) {
  const jinja::Value own = answer.field("tool_calls");
  const jinja::Value added = later.field("tool_calls");
  jinja::Values calls = own.is_list() ? own.items() : jinja::Values();
  calls.insert(calls.end(), added.items().begin(), added.items().end());
  answer.fields = with_member(jinja::dict(answer.fields), "tool_calls", jinja::list(std::move(calls))).members();
  answer.content = jinja::text(answer.text() + later.text());
  answer.is_trained = answer.is_trained && later.is_trained;
}

}  // namespace keel::records
