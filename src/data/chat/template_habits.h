#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>

#include "data/chat/chat_tokens.h"
#include "data/chat/conversation.h"

namespace keel {

/// How a message with tool calls says that it has no text.
enum class Silence { absent, null, empty };

/// The forms of message that a template can print. One that is given another fails, or prints Python's view of it.
struct AcceptedForms {
  bool text = true;              ///< Otherwise a content must be a list of parts.
  std::set<std::string> parts;   ///< The roles whose content may have several.
  bool result_objects = false;   ///< A tool's result may be any JSON.
  bool bare_tools = false;       ///< A tool may lack the wrapper {type, function}.
  bool argument_objects = true;  ///< Otherwise a call's arguments must be JSON text.
  bool argument_texts = false;   ///< They may be.
  bool calls_without_ids = true;
  bool thinking_parts = false;  ///< An answer's `reasoning_content` must be a part of its content.
  std::set<Silence> silences{Silence::empty};
};

/// How an answer's reasoning is written. None of the texts starts or ends with white space.
struct ReasoningForm {
  std::string field;    ///< The message's. Empty if the template prints none.
  std::string opening;  ///< Empty if the generation prompt holds it.
  std::string closing;
  std::string bridge;  ///< What else stands between that and the answer's text.
};

/// What running a template on a few short conversations shows about it.
struct TemplateHabits {
  AcceptedForms forms;
  /// The role's name before an answer, in a template that has no generation prompt to hold it.
  std::string header;
  std::string lead;     ///< What the model writes before the text of its answer.
  std::string trailer;  ///< What follows the stop token at the end of a conversation.
  /// Otherwise an answer lasts until the token that opens the next turn, which is then the stop token.
  bool closes_answers = true;
  bool prints_calls = false;
  bool prints_later_calls = false;  ///< Those after an answer's first.
  bool prints_calls_beside_text = false;
  bool prints_lone_results = false;  ///< Those that follow an answer without `tool_calls`.
  std::string quote = "\"";          ///< What stands around a text among a call's arguments.
  ReasoningForm reasoning;
  TokenId answer_stop = 0;
  TokenId call_stop = 0;
  std::optional<TokenId> earlier_stop;  ///< Ends the answers before a conversation's last, and stands in none.
  /// All before the first prompt, if that holds a default system message; and the same without it.
  std::string default_opening;
  std::string bare_opening;
};

/// Renders messages with tools, which may be none, and perhaps a generation prompt. It throws as a template does.
using RenderMessages = std::function<std::string(const jinja::Values&, const jinja::Value& tools, bool asks)>;

/// It throws a clause if the template cannot render a question and its answer.
TemplateHabits learn_habits(const RenderMessages& render, const ChatTokens& tokens);

/// Only `forms.text`, which takes a small share of the renderings. It throws likewise.
bool accepts_plain_text(const RenderMessages& render, const ChatTokens& tokens);

}  // namespace keel
