#include "data/chat/message_forms.h"

#include <fmt/format.h>

#include "data/jinja/json.h"

namespace keel {
namespace {

jinja::Value accepted_content(const Message& message, const AcceptedForms& forms) {
  if (const jinja::Value thought = message.field("reasoning_content");
      forms.thinking_parts && message.is_answer() && thought.is_true()) {
    return jinja::list(
        {jinja::dict({{"type", jinja::text("thinking")}, {"thinking", thought}}), text_part(message.text())});
  }
  const jinja::Value& content = message.content;
  const bool is_silent = content.is_undefined() || content.is_none() || (content.is_text() && !content.is_true());
  if (is_silent && message.field("tool_calls").is_true()) {
    Silence silence = content.is_text() ? Silence::empty : content.is_none() ? Silence::null : Silence::absent;
    if (!forms.silences.contains(silence)) silence = *forms.silences.rbegin();
    if (silence != Silence::empty) return silence == Silence::null ? jinja::none() : jinja::Value();
  } else if (content.is_text()                ? forms.text
             : is_list_of_text_parts(content) ? forms.parts.contains(message.role)
                                              : !is_silent && forms.result_objects) {
    return content;
  }
  return forms.text ? jinja::text(message.text()) : jinja::list({text_part(message.text())});
}

jinja::Value accepted_call(const jinja::Value& call, const AcceptedForms& forms) {
  const jinja::Value function = call.find("function");
  const jinja::Value given = function.find("arguments");
  if (given.is_text() ? forms.argument_texts || !forms.argument_objects : forms.argument_objects) return call;
  const jinja::Value arguments =
      given.is_text() ? jinja::from_json(given.as_text()) : jinja::text(jinja::to_json(given));
  return with_member(call, "function", with_member(function, "arguments", arguments));
}

/// Mistral's templates want nine letters and digits.
jinja::Value call_id(int number) { return jinja::text(fmt::format("call{:05}", number % 100'000)); }

}  // namespace

TemplateInput in_accepted_forms(const Conversation& conversation, const AcceptedForms& forms) {
  TemplateInput input{{}, conversation.tools, conversation.documents, conversation.variables};
  if (input.tools.is_list() && !forms.bare_tools) {
    jinja::Values tools;
    for (const jinja::Value& tool : input.tools.items())
      tools.push_back(tool.find("name").is_text() ? as_function(tool) : tool);
    input.tools = jinja::list(std::move(tools));
  }
  int calls = 0;
  int results = 0;
  input.messages.reserve(conversation.messages.size());
  for (const Message& message : conversation.messages) {
    jinja::Members members{{"role", jinja::text(message.role)}};
    if (jinja::Value content = accepted_content(message, forms); !content.is_undefined())
      members.emplace_back("content", std::move(content));
    for (auto [name, value] : message.fields) {
      if (name == "tool_calls") {
        jinja::Values accepted;
        results = calls;
        for (jinja::Value call : value.items()) {
          if (!forms.calls_without_ids && !call.find("id").is_text()) call = with_member(call, "id", call_id(calls));
          accepted.push_back(accepted_call(call, forms));
          ++calls;
        }
        value = jinja::list(std::move(accepted));
      }
      members.emplace_back(std::move(name), std::move(value));
    }
    if (message.role == "tool" && !forms.calls_without_ids && !message.field("tool_call_id").is_text())
      members.emplace_back("tool_call_id", call_id(results++));
    input.messages.push_back(jinja::dict(std::move(members)));
  }
  return input;
}

}  // namespace keel
