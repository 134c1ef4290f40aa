#pragma once

#include "base/registry.h"
#include "nn/architecture/architecture.h"

// A field that a config.json leaves out takes transformers' default, except for the model's sizes.
namespace keel {

void add_built_in_families(Registry& registry);

/// The keys of those settings that give the model parts which its files lack.
std::vector<std::string> settings_that_add_parts(const ModelConfig& settings);

Architecture read_gpt2(const HfConfig& config);
Architecture read_llama(const HfConfig& config);
Architecture read_mistral(const HfConfig& config);
Architecture read_mixtral(const HfConfig& config);
Architecture read_qwen2(const HfConfig& config);
Architecture read_qwen2_moe(const HfConfig& config);
Architecture read_qwen3(const HfConfig& config);
Architecture read_qwen3_moe(const HfConfig& config);
Architecture read_transformer_xl(const HfConfig& config);

}  // namespace keel
