#pragma once

#include "data/side_inputs/side_input_type.h"
#include "nn/architecture/hf_config.h"
#include "nn/vision/clip_tower.h"
#include "nn/vision/media_block.h"

namespace keel {

struct LlavaTower {
  ClipTowerSpec tower;
  MediaBlockSpec media;  ///< Without `declare_tower`.
};

/// What the blocks of a LLaVA with that config take: how files are preprocessed, what that costs, and the files from
/// which transformers makes the same processor.
std::vector<std::shared_ptr<const SideInputType>> declare_side_inputs(const HfConfig& config,
                                                                      const std::vector<LlavaTower>& blocks);

}  // namespace keel
