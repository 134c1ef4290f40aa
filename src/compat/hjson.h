#pragma once

#include <string>

#include "config/node.h"

namespace keel {

/// JSON as DeepSpeed reads it: with comments, and with commas and quotes optional. `origin` names it in errors.
Node parse_hjson(std::string_view text, const std::string& origin);

/// Whether the text opens, after any comments, like a JSON object and not like YAML's `{key: value}`.
bool looks_like_json(std::string_view text);

}  // namespace keel
