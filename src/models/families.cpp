#include "models/families.h"

#include "models/llava/llava.h"

namespace keel {

void add_built_in_families(Registry& registry) {
  const auto add = [&](const char* model_type, const std::string& name, auto read) {
    registry.add(model_type, ModelFamily{read, {name + "ForCausalLM", name + "Model"}});
  };
  registry.add("gpt2", ModelFamily{read_gpt2, {"GPT2LMHeadModel", "GPT2Model"}});
  // Early conversions of Llama wrote the last.
  registry.add("llama", ModelFamily{read_llama, {"LlamaForCausalLM", "LlamaModel", "LLaMAForCausalLM"}});
  add("mistral", "Mistral", read_mistral);
  add("mixtral", "Mixtral", read_mixtral);
  add("qwen2", "Qwen2", read_qwen2);
  add("qwen2_moe", "Qwen2Moe", read_qwen2_moe);
  add("qwen3", "Qwen3", read_qwen3);
  add("qwen3_moe", "Qwen3Moe", read_qwen3_moe);
  registry.add("transformer_xl", ModelFamily{read_transformer_xl});
  registry.add("llava", llava_family(registry));
  registry.add("video_llava", video_llava_family(registry));
}

std::vector<std::string> settings_that_add_parts(const ModelConfig& settings) {
  std::vector<std::string> keys;
  if (settings.experts) keys.emplace_back("model.experts");
  if (settings.vision_tower) keys.emplace_back("model.vision_tower");
  if (settings.video_tower) keys.emplace_back("model.video_tower");
  return keys;
}

}  // namespace keel
