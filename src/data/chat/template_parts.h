#pragma once

#include "config/run_config.h"
#include "data/chat/chat_template.h"

namespace keel {

/// The template that the run file names or gives the parts of. `config.name` is not "auto".
ChatTemplate template_from_parts(const TemplateConfig& config, const ChatTokens& tokens);

}  // namespace keel
