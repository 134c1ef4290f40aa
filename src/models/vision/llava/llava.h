#pragma once

#include "models/edits/edit.h"

namespace keel {

// LLaVA and Video-LLaVA. They read their language model's family from the registry, which must outlive them.
ModelFamily llava_family(const Registry& registry);
ModelFamily video_llava_family(const Registry& registry);

/// `model.vision_tower` makes a LLaVA of a language model, and `model.video_tower` gives a LLaVA a second tower.
EditStep add_towers;

}  // namespace keel
