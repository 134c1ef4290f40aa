#pragma once

#include "data/chat/chat_template.h"
#include "run/source/model_source.h"

namespace keel {

/// The chat template that the settings choose for the model; empty if that is its own and it has none. It lasts as
/// long as the model's tokenizer.
std::optional<ChatTemplate> find_chat_template(ModelSource& model, const DataConfig& settings);

}  // namespace keel
