#include "data/chat/template_habits.h"

#include <algorithm>

#include "base/error.h"
#include "data/chat/message_forms.h"
#include "data/formats/text_stream.h"
#include "data/jinja/json.h"

namespace keel {
namespace {

// Texts that no template prints by itself.
constexpr const char* system_probe = "Zq0s";
constexpr const char* question_probe = "Zq1u";
constexpr const char* answer_probe = "Zq2a";
constexpr const char* follow_up_probe = "Zq3u";
constexpr const char* result_probe = "Zq4t";
constexpr const char* function_probe = "zq_tool";
constexpr const char* arguments_probe = R"({"zq": "Zq5v"})";
constexpr const char* value_probe = "Zq5v";
constexpr const char* later_value_probe = "Zq5w";
constexpr const char* reasoning_probe = "Zq9r";

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string text_before(const std::string& text, std::string_view part) { return text.substr(0, text.find(part)); }

std::string text_after(const std::string& text, std::string_view part) {
  const std::size_t at = text.rfind(part);
  return at == std::string::npos ? "" : text.substr(at + part.size());
}

Message said(const char* role, const char* text) { return {role, jinja::text(text)}; }

jinja::Value bare_tool() {
  return jinja::from_json(fmt::format(
      R"({{"name": "{}", "description": "A tool.", "parameters": {{"type": "object", "required": ["zq"],
          "properties": {{"zq": {{"type": "string", "description": "A text."}}}}}}}})",
      function_probe));
}

jinja::Value call_with(const jinja::Value& arguments) {
  return as_function(jinja::dict({{"name", jinja::text(function_probe)}, {"arguments", arguments}}));
}

/// A question, a call and its result.
Conversation with_call(const jinja::Value& arguments) {
  return {.messages = {said("user", question_probe),
                       {"assistant", {}, {{"tool_calls", jinja::list({call_with(arguments)})}}},
                       {"tool", jinja::text(result_probe), {{"name", jinja::text(function_probe)}}}},
          .tools = jinja::list({as_function(bare_tool())})};
}

std::string trimmed(std::string_view text) { return std::string(trim_start(trim_end(text))); }

class Prober {
 public:
  Prober(const RenderMessages& render, const ChatTokens& tokens) : render_(render), tokens_(tokens) {}

  TemplateHabits learn() {
    learn_contents();
    learn_calls();
    learn_results();
    learn_printed_calls();
    learn_start();
    learn_end();
    learn_reasoning();
    learn_earlier_stop();
    learn_default_system();
    return habits_;
  }

  bool accepts_text() {
    learn_plain_turns();
    return habits_.forms.text;
  }

 private:
  /// In the given forms. Empty if the template refuses.
  std::string attempt(const Conversation& conversation, const AcceptedForms& forms, bool asks = false) const {
    try {
      const TemplateInput input = in_accepted_forms(conversation, forms);
      return render_(input.messages, input.tools, asks);
    } catch (const Error& error) {
      if (first_refusal_.empty()) first_refusal_ = error.what();
      return "";
    }
  }

  std::string attempt(std::vector<Message> messages, bool asks = false) const {
    if (needs_system_ && messages.front().role != "system")
      messages.insert(messages.begin(), said("system", system_probe));
    return attempt({std::move(messages)}, habits_.forms, asks);
  }

  void learn_plain_turns() {
    const auto prints_both = [&] {
      const std::string text = attempt({question_, answer_});
      return contains(text, question_probe) && contains(text, answer_probe);
    };
    for (int way = 1; !prints_both(); ++way) {
      if (way == 4) throw bad_input("{}", first_refusal_.empty() ? "it does not print each message" : first_refusal_);
      habits_.forms.text = way % 2 == 0;
      needs_system_ = way >= 2;
    }
  }

  void learn_contents() {
    learn_plain_turns();
    learn_parts({{said("system", system_probe), question_, answer_}}, 0);
    for (const std::size_t at : {0, 1}) learn_parts({{question_, answer_}}, at);
  }

  void learn_parts(Conversation conversation, std::size_t at) {
    Message& message = conversation.messages[at];
    message.content = jinja::list({text_part("Zq6p"), text_part("Zq7p")});
    AcceptedForms forms = habits_.forms;
    forms.parts.insert(message.role);
    const std::string text = attempt(conversation, forms);
    const bool prints_list = contains(text, "'text'") || contains(text, R"("text")");
    if (contains(text, "Zq6p") && contains(text, "Zq7p") && !prints_list) habits_.forms = forms;
  }

  /// Empty unless the call is printed, and nothing that stands for its missing text.
  std::string attempt_call(const jinja::Value& arguments, const AcceptedForms& forms) const {
    const std::string turns = text_after(attempt(with_call(arguments), forms), question_probe);
    return contains(turns, value_probe) && !contains(turns, "None") ? turns : "";
  }

  void learn_calls() {
    const jinja::Value object = jinja::from_json(arguments_probe);
    for (int way = 0; way < 4; ++way) {
      AcceptedForms forms = habits_.forms;
      forms.calls_without_ids = way < 2;
      forms.argument_objects = way % 2 == 0;
      std::set<Silence> silences;
      for (const Silence silence : {Silence::absent, Silence::null, Silence::empty}) {
        forms.silences = {silence};
        if (!attempt_call(object, forms).empty()) silences.insert(silence);
      }
      if (silences.empty()) continue;
      forms.silences = silences;
      const std::string from_object = attempt_call(object, forms);
      forms.argument_texts = true;
      const std::string from_text = attempt_call(jinja::text(arguments_probe), forms);
      forms.argument_texts =
          contains(from_text, arguments_probe) && (from_text == from_object || contains(from_object, "{'"));
      habits_.forms = forms;
      return;
    }
  }

  void learn_results() {
    Conversation conversation = with_call(jinja::from_json(arguments_probe));
    learn_parts(conversation, 2);
    AcceptedForms forms = habits_.forms;
    forms.bare_tools = true;
    conversation.tools = jinja::list({bare_tool()});
    habits_.forms.bare_tools = contains(text_before(attempt(conversation, forms), question_probe), function_probe);
    forms = habits_.forms;
    forms.result_objects = true;
    conversation.messages[2].content = jinja::dict({{"zr", jinja::text(result_probe)}});
    const std::string text = attempt(conversation, forms);
    habits_.forms.result_objects = contains(text, result_probe) && !contains(text, "{'zr'");
  }

  /// A conversation that ends with an answer of one or two calls.
  std::string ending_in_calls(bool has_two, const jinja::Value& content = {}) const {
    Conversation calling = with_call(jinja::from_json(arguments_probe));
    calling.messages.pop_back();
    Message& answer = calling.messages.back();
    answer.content = content;
    if (has_two) {
      jinja::Value& calls = answer.fields.front().second;
      calls = jinja::list({calls.items().front(), call_with(jinja::dict({{"zq", jinja::text(later_value_probe)}}))});
    }
    return attempt(calling, habits_.forms);
  }

  void learn_printed_calls() {
    const std::string call = ending_in_calls(false);
    habits_.prints_calls = contains(call, value_probe);
    if (!habits_.prints_calls) return;
    habits_.prints_later_calls = contains(ending_in_calls(true), later_value_probe);
    habits_.prints_calls_beside_text = contains(ending_in_calls(false, answer_.content), value_probe);
    Conversation lone = with_call({});
    lone.messages[1] = answer_;
    habits_.prints_lone_results = contains(attempt(lone, habits_.forms), result_probe);
    const std::string before = text_before(call, value_probe);
    const std::string after = text_after(call, value_probe);
    for (std::size_t length = after.size(); length > 0; --length) {
      if (!before.ends_with(std::string_view(after).substr(0, length))) continue;
      habits_.quote = after.substr(0, length);
      break;
    }
  }

  bool learn_reasoning_in(const char* field) {
    const Message answer{"assistant", answer_.content, {{field, jinja::text(reasoning_probe)}}};
    const std::string turn = text_before(text_after(attempt({question_, answer}), question_probe), answer_probe);
    const std::string after = text_after(turn, reasoning_probe);
    const bool prints_part = contains(turn, "'type'") || contains(turn, R"("type")");
    if (is_blank(after) || prints_part) return false;
    const std::vector<Marker> markers = tokens_.markers_in(after);
    const std::size_t end = markers.empty() ? after.size() : markers.front().end;
    const std::string asked = text_after(attempt({question_}, true), question_probe);
    const std::string before = text_before(turn, reasoning_probe);
    habits_.reasoning = {field, trimmed(before.substr(tokens_.shared_start(asked, before))),
                         trimmed(after.substr(0, end)), trimmed(after.substr(end))};
    return true;
  }

  void learn_reasoning() {
    if (std::ranges::any_of(reasoning_fields, [&](const char* field) { return learn_reasoning_in(field); })) return;
    habits_.forms.thinking_parts = true;
    if (!learn_reasoning_in("reasoning_content")) habits_.forms.thinking_parts = false;
  }

  void learn_start() {
    const std::string before = text_after(text_before(attempt({question_, answer_}), answer_probe), question_probe);
    const std::string asked = attempt({question_}, true);
    std::size_t start = tokens_.shared_start(text_after(asked, question_probe), before);
    if (asked == attempt({question_})) {
      // Only a space before the answer is then the model's to write.
      habits_.header = before.substr(start, std::max(before.find_last_not_of(' ') + 1, start) - start);
      start += habits_.header.size();
    }
    habits_.lead = before.substr(start);
  }

  /// All between an answer and the next question.
  std::string between_turns() const {
    const std::string text = attempt({question_, answer_, said("user", follow_up_probe), said("assistant", "Zq8a")});
    return text_after(text_before(text, follow_up_probe), answer_probe);
  }

  void learn_end() {
    const std::string closing = text_after(attempt({question_, answer_}), answer_probe);
    const std::string between = between_turns();
    const std::vector<Marker> markers = tokens_.markers_in(closing);
    const auto first_marker = [&](const std::string& text) {
      const std::vector<Marker> found = tokens_.markers_in(text);
      return found.empty() ? tokens_.end() : found.front().id;
    };
    if (markers.empty()) {
      habits_.closes_answers = false;
      habits_.answer_stop = habits_.call_stop = first_marker(between);
      const std::string call = ending_in_calls(false);
      const std::string with_result =
          text_before(attempt(with_call(jinja::from_json(arguments_probe)), habits_.forms), result_probe);
      if (habits_.prints_calls && with_result.starts_with(call))
        habits_.call_stop = first_marker(with_result.substr(call.size()));
      return;
    }
    // Of several markers, the stop is the last that ends every answer, unless the later ones open another turn.
    Marker stop = markers.front();
    if (is_blank(std::string_view(closing).substr(markers.back().end)) && !closing.ends_with("\n\n")) {
      for (const Marker& marker : markers) {
        if (marker.end <= common_length(closing, between) && stop.id != tokens_.end()) stop = marker;
      }
    }
    habits_.answer_stop = habits_.call_stop = stop.id;
    habits_.trailer = closing.substr(stop.end);
    // DeepSeek-V3's ends a single call with the marker that also parts several.
    const bool has_two = habits_.prints_later_calls;
    std::string call_closing = text_after(ending_in_calls(has_two), has_two ? later_value_probe : value_probe);
    if (call_closing.ends_with(habits_.trailer)) call_closing.resize(call_closing.size() - habits_.trailer.size());
    const std::vector<Marker> call_markers = tokens_.markers_in(call_closing);
    if (!call_markers.empty() && call_markers.back().end == call_closing.size())
      habits_.call_stop = call_markers.back().id;
  }

  /// OLMo 3 has one. gpt-oss has none, as its <|end|> also ends reasoning.
  void learn_earlier_stop() {
    const std::string between = between_turns();
    const std::vector<Marker> markers = tokens_.markers_in(between);
    if (!habits_.closes_answers || markers.empty() || markers.front().begin > 0) return;
    const ReasoningForm& reasoning = habits_.reasoning;
    const std::string within = habits_.lead + reasoning.opening + reasoning.closing + reasoning.bridge +
                               text_after(attempt({question_, answer_}), answer_probe) +
                               text_after(ending_in_calls(false, answer_.content), answer_probe);
    if (!contains(within, between.substr(0, markers.front().end))) habits_.earlier_stop = markers.front().id;
  }

  void learn_default_system() {
    const std::string own = attempt({said("system", system_probe), question_, answer_});
    if (!contains(own, system_probe)) return;
    const std::string before = text_before(own, system_probe);
    const std::string after = text_after(text_before(own, question_probe), system_probe);
    const std::string opening = text_before(attempt({question_, answer_}), question_probe);
    const std::string between = between_turns();
    const std::string closing = text_after(attempt({question_, answer_}), answer_probe);
    std::size_t shared = common_length(between, closing);
    if (const std::vector<Marker> markers = tokens_.markers_in(between); !markers.empty() && habits_.closes_answers)
      shared = markers.front().end + common_length(between.substr(markers.front().end), habits_.trailer);
    const std::string later = between.substr(shared);
    if (opening.size() <= before.size() + after.size() || !opening.starts_with(before) || !opening.ends_with(after) ||
        !opening.ends_with(later)) {
      return;
    }
    const std::string& begin = tokens_.begin_text();
    habits_.default_opening = opening;
    habits_.bare_opening = (opening.starts_with(begin) && !later.starts_with(begin) ? begin : "") + later;
  }

  const RenderMessages& render_;
  const ChatTokens& tokens_;
  Message question_ = said("user", question_probe);
  Message answer_ = said("assistant", answer_probe);
  bool needs_system_ = false;
  mutable std::string first_refusal_;
  TemplateHabits habits_;
};

}  // namespace

TemplateHabits learn_habits(const RenderMessages& render, const ChatTokens& tokens) {
  return Prober(render, tokens).learn();
}

bool accepts_plain_text(const RenderMessages& render, const ChatTokens& tokens) {
  return Prober(render, tokens).accepts_text();
}

}  // namespace keel
