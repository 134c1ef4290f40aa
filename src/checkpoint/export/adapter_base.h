#pragma once

#include "checkpoint/adapters.h"

// PEFT takes the config, the stop tokens and the vocabulary from an adapter's base model alone. Where the model that a
// run started from would not do, the adapter's folder therefore holds a base of its own.
namespace keel {

constexpr const char* adapter_base_name = "base";

/// Fills `folder` with the checkpoint's configs and links to the weights that the run started from. False, with no
/// folder left, if those are not the adapter's base, are gone, or cannot be linked to.
bool link_adapter_base(const Checkpoint& checkpoint, const Adapters& adapters, const fs::path& folder);

/// The text of the checkpoint's config.json, which describes the merged model, changed to describe the base.
std::string config_of_base(std::string_view text, bool is_tied);

/// The text of PEFT's config, changed to name that folder as the base.
std::string peft_config_on(std::string_view text, const fs::path& base);

}  // namespace keel
