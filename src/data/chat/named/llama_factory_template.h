#pragma once

#include <string_view>

#include "data/chat/named/named_templates.h"

namespace keel {

/// The template that gives the ids and labels of LLaMA-Factory's template of that name.
NamedTemplate llama_factory_template(std::string_view name);

}  // namespace keel
