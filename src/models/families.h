#pragma once

#include "base/registry.h"
#include "nn/architecture/architecture.h"

// A field that a config.json leaves out takes transformers' default, except for the model's sizes.
namespace keel {

void add_built_in_families(Registry& registry);

/// The keys of those settings that give the model parts which its files lack.
std::vector<std::string> settings_that_add_parts(const ModelConfig& settings);

Architecture read_deepseek_v3(const HfConfig& config);
Architecture read_gemma2(const HfConfig& config);
Architecture read_gemma3(const HfConfig& config);
Architecture read_glm4_moe(const HfConfig& config);
Architecture read_gpt2(const HfConfig& config);
Architecture read_gpt_oss(const HfConfig& config);
Architecture read_llama(const HfConfig& config);
Architecture read_ministral3(const HfConfig& config);
Architecture read_mistral(const HfConfig& config);
Architecture read_mixtral(const HfConfig& config);
Architecture read_olmo3(const HfConfig& config);
Architecture read_phi3(const HfConfig& config);
Architecture read_qwen2(const HfConfig& config);
Architecture read_qwen2_moe(const HfConfig& config);
Architecture read_qwen3(const HfConfig& config);
Architecture read_qwen3_moe(const HfConfig& config);
Architecture read_smollm3(const HfConfig& config);
Architecture read_transformer_xl(const HfConfig& config);

// These also lie inside a model with towers, under another `prefix`.
Architecture read_gemma4(const HfConfig& config, const std::string& prefix);
Architecture read_qwen3_5(const HfConfig& config, const std::string& prefix);
Architecture read_qwen3_5_moe(const HfConfig& config, const std::string& prefix);

}  // namespace keel
