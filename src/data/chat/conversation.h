#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace keel {

/// A message in OpenAI's form, whichever form its record had.
struct Message {
  std::string role;
  /// A text or a list of text parts; none or undefined beside tool calls; any JSON from a tool.
  jinja::Value content;
  /// The rest, such as `tool_calls`, `reasoning_content` and `name`. Each call is {type, function: {name, arguments}}.
  jinja::Members fields;
  bool is_trained = false;    ///< Only answers are.
  bool is_in_prompt = false;  ///< An answer that is untrained only because it precedes a record's `completion`.

  bool is_answer() const { return role == "assistant"; }
  /// Undefined if it has none of that name.
  jinja::Value field(std::string_view name) const;
  /// The content's text, with its parts joined.
  std::string text() const;
};

struct Conversation {
  std::vector<Message> messages;
  jinja::Value tools = jinja::none();
  jinja::Value documents = jinja::none();
  jinja::Members variables;     ///< The record's `chat_template_kwargs`.
  bool chooses_labels = false;  ///< Whether the record itself says which of its messages are trained.
};

/// The names that templates and records give an answer's reasoning.
constexpr std::array reasoning_fields{"reasoning_content", "thinking", "reasoning"};

/// What stands around reasoning that is part of an answer's text.
struct ThoughtMarks {
  std::string_view opening;
  std::string_view closing;
};
constexpr ThoughtMarks think_tags{"<think>", "</think>"};
constexpr ThoughtMarks gemma_thought{"<|channel>thought\n", "<channel|>"};
constexpr ThoughtMarks gpt_oss_thought{"<|channel|>analysis<|message|>",
                                       "<|end|><|start|>assistant<|channel|>final<|message|>"};
constexpr std::array thought_marks{think_tags, gemma_thought, gpt_oss_thought};

bool is_list_of_text_parts(const jinja::Value& content);
jinja::Value text_part(std::string text);
/// A tool or a call as {type: "function", function: ...}, unless it has that form.
jinja::Value as_function(const jinja::Value& bare);
/// The dict with that member replaced, or added at the end.
jinja::Value with_member(const jinja::Value& dict, const std::string& key, jinja::Value value);

}  // namespace keel
