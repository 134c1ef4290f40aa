#pragma once

#include "config/run_file.h"
#include "nn/architecture/hf_config.h"

namespace keel {

/// The config.json of a dense language model once the run's `model.expert_layers` have experts. Its family is the one
/// of transformers' that computes the same: Mixtral, Qwen3-MoE, or else Qwen2-MoE with an empty shared expert.
Json with_experts(const HfConfig& dense, const RunFile& run);

}  // namespace keel
