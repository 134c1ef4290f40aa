#include "data/chat/generated_answers.h"

#include <algorithm>

#include "data/formats/text_stream.h"
#include "data/jinja/json.h"
#include "data/place.h"

namespace keel {
namespace {

struct SpeltObject {
  jinja::Value value;
  std::size_t length = 0;
};

/// The object that starts the text. It is JSON, but that its keys may be bare and its texts stand between `quote`.
std::optional<SpeltObject> leading_object(std::string_view text, std::string_view quote) {
  const bool has_escapes = quote == "\"";
  std::string json;
  std::size_t at = 0;
  for (int depth = 0; at == 0 || depth > 0;) {
    if (at >= text.size()) return std::nullopt;
    if (text.substr(at).starts_with(quote)) {
      const std::size_t begin = at += quote.size();
      while (at < text.size() && !text.substr(at).starts_with(quote)) at += has_escapes && text[at] == '\\' ? 2 : 1;
      const std::string inner(text.substr(begin, at - begin));
      json += has_escapes ? '"' + inner + '"' : jinja_string(inner);
      at += quote.size();
    } else if (const std::size_t end = std::min(text.find_first_of("{}[],: \n", at), text.size()); end > at) {
      const std::string_view word = text.substr(at, end - at);
      json += text.substr(end).starts_with(':') ? jinja_string(word) : std::string(word);
      at = end;
    } else {
      depth += text[at] == '{' ? 1 : text[at] == '}' ? -1 : 0;
      json += text[at++];
    }
  }
  SpeltObject object{.length = at};
  if (!complaint_of([&] { object.value = jinja::from_json(json); }).empty()) return std::nullopt;
  return object;
}

/// The tool whose name ends last in the text, the longer of two; undefined if it names none.
jinja::Value last_named_tool(std::string_view text, const jinja::Value& tools) {
  jinja::Value found;
  std::pair<std::size_t, std::size_t> best;
  for (const jinja::Value& tool : tools.items()) {
    const jinja::Value name = as_function(tool).find("function").find("name");
    const std::size_t at = name.is_text() ? text.rfind(name.as_text()) : std::string_view::npos;
    if (at == std::string_view::npos) continue;
    if (const std::pair place{at + name.as_text().size(), name.as_text().size()}; place > best) {
      best = place;
      found = name;
    }
  }
  return found;
}

}  // namespace

Message read_answer(const ChatTemplate& chat, std::string_view text) {
  Message answer{"assistant"};
  const std::string& lead = chat.habits().lead;
  const ReasoningForm& form = chat.habits().reasoning;
  if (!lead.empty() && text.starts_with(lead)) {
    text.remove_prefix(lead.size());
  } else if (!form.field.empty()) {
    const bool is_opened = !form.opening.empty() && trim_start(text).starts_with(form.opening);
    if (is_opened) text = trim_start(text).substr(form.opening.size());
    // An answer that is cut short may end within its reasoning.
    if (const std::size_t end = text.find(form.closing); end != std::string_view::npos || is_opened) {
      answer.fields.emplace_back(form.field, jinja::text(std::string(trim_start(trim_end(text.substr(0, end))))));
      text = end == std::string_view::npos ? "" : trim_start(text.substr(end + form.closing.size()));
      if (const std::size_t at = text.find(form.bridge); at != std::string_view::npos)
        text.remove_prefix(at + form.bridge.size());
    }
  }
  answer.content = jinja::text(std::string(text));
  return answer;
}

std::optional<Message> read_calls(const ChatTemplate& chat, const Message& answer, const jinja::Value& tools) {
  if (!tools.is_list() || !chat.habits().prints_calls) return std::nullopt;
  const std::string whole = answer.text();
  const std::string_view text = whole;
  jinja::Values calls;
  std::size_t said = 0;
  std::size_t done = 0;
  for (std::size_t at = text.find('{'); at != std::string_view::npos; at = text.find('{', std::max(at + 1, done))) {
    const std::string_view before = text.substr(done, at - done);
    const jinja::Value name = last_named_tool(before, tools);
    const std::optional<SpeltObject> arguments =
        name.is_text() ? leading_object(text.substr(at), chat.habits().quote) : std::nullopt;
    if (!arguments) continue;
    if (calls.empty()) {
      // What it says ends at the marker that opens the call, if one does.
      const std::vector<Marker> markers = chat.tokens().markers_in(before.substr(0, before.rfind(name.as_text())));
      said = markers.empty() ? 0 : markers.front().begin;
    }
    calls.push_back(as_function(jinja::dict({{"name", name}, {"arguments", arguments->value}})));
    done = at + arguments->length;
  }
  if (calls.empty()) return std::nullopt;
  Message calling{answer.role, jinja::text(whole.substr(0, said)), answer.fields};
  calling.fields.emplace_back("tool_calls", jinja::list(std::move(calls)));
  return calling;
}

}  // namespace keel
