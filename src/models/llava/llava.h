#pragma once

#include "models/edits/edit.h"

namespace keel {

/// A LLaVA's language model, with the sizes that transformers leaves out of a nested config when they are its defaults.
HfConfig text_config_of(const HfConfig& config);

/// Whether a field of config.json belongs beside `text_config`, and not in it.
bool is_llava_field(const std::string& field);

/// `model.vision_tower` makes a LLaVA of a language model, and `model.video_tower` gives a LLaVA a second tower.
EditStep add_towers;

}  // namespace keel
