#pragma once

#include "config/run_file.h"
#include "model/block.h"

// Which layers get an adapter, and what its parameters are called.
namespace keel {

constexpr const char* lora_a_suffix = ".lora_A.weight";
constexpr const char* lora_b_suffix = ".lora_B.weight";

inline bool is_adapter_factor(const std::string& name) {
  return name.ends_with(lora_a_suffix) || name.ends_with(lora_b_suffix);
}

/// Such as "q_proj".
inline std::string last_name(const std::string& layer) { return layer.substr(layer.rfind('.') + 1); }

double lora_alpha(const LoraConfig& lora);
double adapter_scale(const LoraConfig& lora);

/// As `lora.targets` and `model.freeze` say of the linear layer of that name.
bool gets_adapter(const std::string& layer, bool is_usual_target, const LoraConfig& lora, const ModelConfig& settings);

/// Refuses a target that gives no layer an adapter, and what PEFT's files could not hold.
void check_adapters(const Model& model, const RunFile& run);

/// Whether any is on an expert or a router.
bool has_adapters_in_mixtures(const Model& model);

}  // namespace keel
