#pragma once

#include "nn/architecture/architecture.h"

// A field that a config.json leaves out takes transformers' default, except for the model's sizes.
namespace keel {

void add_built_in_families(Registry& registry);

// These refuse sizes that no model has, before they fill the memory or overflow a count.
std::int64_t read_layer_count(const HfConfig& config, const char* field = "num_hidden_layers");
/// `head_size` is at most 2^16, or the hidden size over the heads.
void require_countable(const HfConfig& config, const Architecture& model, const char* hidden_field,
                       std::int64_t head_size);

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

/// A LLaVA's language model, with the sizes that transformers leaves out of a nested config when they are its defaults.
HfConfig text_config_of(const HfConfig& config);

}  // namespace keel
