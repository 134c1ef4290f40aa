#pragma once

#include <optional>

#include "data/chat/chat_template.h"

// What a model has written, read back into messages, so that its template can print them in the next prompt.
namespace keel {

/// With its reasoning in the field that the template reads, and without what the template writes again.
Message read_answer(const ChatTemplate& chat, std::string_view text);

/// The answer with the calls of these tools that its text spells as `tool_calls`; empty if it spells none.
std::optional<Message> read_calls(const ChatTemplate& chat, const Message& answer, const jinja::Value& tools);

}  // namespace keel
