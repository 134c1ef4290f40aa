#pragma once

#include <string_view>

#include "data/chat/chat_template.h"

namespace keel {

/// Learns a model's Jinja chat template by running it on conversations of markers, then checks the result against it
/// on others. It throws if they differ. `origin` names the template's file.
ChatTemplate template_from_jinja(std::string_view source, std::string_view origin, const ChatTokens& tokens);

}  // namespace keel
