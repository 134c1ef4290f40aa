#pragma once

#include <string>

#include "base/json.h"

namespace keel {

/// Sets one field of a config.json, or of its `text_config`, and nothing else: an object is merged into the one that
/// is there, and the rotary settings stay whole whichever of their spellings the file and the change use.
void change_field(Json& config, const std::string& field, const Json& value);

/// Says whether the output layer is the embedding, wherever a config.json does.
void set_tied(Json& config, bool is_tied);

}  // namespace keel
