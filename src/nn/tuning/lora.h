#pragma once

#include "config/run_file.h"
#include "nn/block.h"
#include "nn/model.h"

// Which layers get an adapter, and what its parameters are called.
namespace keel {

constexpr const char* lora_a_suffix = ".lora_A.weight";
constexpr const char* lora_b_suffix = ".lora_B.weight";

constexpr std::string_view token_rows_suffix = ".token_adapter.trainable_tokens_delta";
/// Of every name in PEFT's file.
constexpr std::string_view peft_prefix = "base_model.model.";

/// Such as "lm_head" for "lm_head.weight".
inline std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// The trained rows of an embedding or an output layer, and that table.
inline bool is_token_rows(const std::string& name) { return name.ends_with(token_rows_suffix); }
inline std::string token_rows_of(const std::string& table) { return module_of(table).append(token_rows_suffix); }
inline std::string table_of(const std::string& rows) { return module_of(module_of(rows)) + ".weight"; }

inline bool is_adapter_factor(const std::string& name) {
  return name.ends_with(lora_a_suffix) || name.ends_with(lora_b_suffix) || is_token_rows(name);
}

/// Such as "q_proj".
inline std::string last_name(const std::string& layer) { return layer.substr(layer.rfind('.') + 1); }

double lora_alpha(const LoraConfig& lora);
double adapter_scale(const LoraConfig& lora);

bool is_named_by_freeze(const std::string& name, const Model& model, const ModelConfig& settings);

/// As `lora.targets` and `model.freeze` say of the linear layer of that name.
bool gets_adapter(const std::string& layer, bool is_usual_target, const Model& model, const LoraConfig& lora,
                  const ModelConfig& settings);

/// Refuses a target that gives no layer an adapter, and what PEFT's files could not hold.
void check_adapters(const Model& model, const RunFile& run);

/// What PEFT would not read of the model's adapter, whatever its base; empty if it reads all.
std::string beyond_peft(const Model& model);

}  // namespace keel
