#pragma once

#include "data/chat/chat_template.h"
#include "nn/micro_batch.h"
#include "run/generation/options.h"
#include "run/source/model_source.h"

namespace keel {

/// A conversation with no turn yet, but with the options' system message and tools, and today's date.
Conversation open_conversation(const GenerationOptions& options);

/// A text to continue, after the tokens that start one.
KeyedSample raw_prompt(const std::string& text, std::vector<SideInput> inputs, ModelSource& model);

/// The conversation and the generation prompt.
Rendering render_prompt(const ChatTemplate& chat, const Conversation& conversation);
/// Before a tool's result, the calls that the model wrote become `tool_calls`, unless the template then prints them
/// otherwise and can do without.
void settle_calls(const ChatTemplate& chat, Conversation& conversation);
KeyedSample rendered_prompt(const Rendering& rendering, std::vector<SideInput> inputs, const ChatTemplate& chat,
                            ModelSource& model);

/// It throws unless the text is UTF-8.
std::string checked_text(const std::string& typed);

}  // namespace keel
