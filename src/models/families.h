#pragma once

#include "nn/architecture/architecture.h"

// A field that a config.json leaves out takes transformers' default, except for the model's sizes.
namespace keel {

void add_built_in_families(Registry& registry);

Architecture read_gpt2(const HfConfig& config);
Architecture read_llama(const HfConfig& config);
Architecture read_llava(const HfConfig& config, const Registry& registry);
Architecture read_mistral(const HfConfig& config);
Architecture read_mixtral(const HfConfig& config);
Architecture read_qwen2(const HfConfig& config);
Architecture read_qwen2_moe(const HfConfig& config);
Architecture read_qwen3(const HfConfig& config);
Architecture read_qwen3_moe(const HfConfig& config);
Architecture read_transformer_xl(const HfConfig& config);
Architecture read_video_llava(const HfConfig& config, const Registry& registry);

}  // namespace keel
