#pragma once

#include "model/architecture.h"

// A field that a config.json leaves out takes transformers' default, except for the model's sizes.
namespace keel {

Architecture read_gpt2(const HfConfig& config);
Architecture read_llama(const HfConfig& config);
Architecture read_mistral(const HfConfig& config);
Architecture read_qwen2(const HfConfig& config);
Architecture read_qwen3(const HfConfig& config);

}  // namespace keel
