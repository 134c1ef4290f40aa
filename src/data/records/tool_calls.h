#pragma once

#include "data/chat/conversation.h"

// Tool calls as records spell them. `where` names their message in errors.
namespace keel::records {

/// A list of {type, function: {name, arguments}}, from a call or a list of them, with or without that wrapper.
jinja::Value tool_calls_of(jinja::Value given, const std::string& where);

/// The answer that LLaMA-Factory's `function_call` stands for: JSON, perhaps after a think block, or in tags after any
/// text.
Message calls_in_content(const Message& call, const std::string& where);

/// Moves the later message's text and calls into the answer.
void add_calls(Message& answer, const Message& later);

}  // namespace keel::records
