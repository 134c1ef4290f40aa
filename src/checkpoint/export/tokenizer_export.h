#pragma once

#include "checkpoint/export/model_files.h"

namespace keel {

/// The tokenizer that was trained, with its templates and any code that its settings name.
ModelFiles export_tokenizer(const ModelOrigin& origin);

/// The text of all the chat templates among a tokenizer's files.
std::string chat_templates_in(const ModelFiles& files);

}  // namespace keel
