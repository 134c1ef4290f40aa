#pragma once

#include "base/json.h"
#include "base/registry.h"
#include "nn/architecture/hf_config.h"

namespace keel {

/// The file, if there is one, with the `changes` of `model.config`. These go by Llama's names, which are turned into
/// the family's own. Unless it `replaces_objects`, an object is merged into the file's, and the rotary settings stay
/// whole whichever of their spellings the file and the change use.
HfConfig read_changed_config(const std::optional<fs::path>& file, const ConfigFields& changes, const Registry& registry,
                             bool replaces_objects = false);

/// Says whether the output layer is the embedding, wherever a config.json does.
void set_tied(Json& config, bool is_tied);

}  // namespace keel
