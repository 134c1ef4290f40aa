#pragma once

#include "data/side_inputs/side_input_type.h"
#include "models/vision/qwen_vl/vision_config.h"

namespace keel {

/// What the tower of a model with that config takes: how prompts show files, how those are preprocessed, what that
/// costs, and the files from which transformers makes the same processor.
std::vector<std::shared_ptr<const SideInputType>> declare_qwen_inputs(const HfConfig& config, const QwenVision& vision,
                                                                      std::int64_t vocabulary);

}  // namespace keel
