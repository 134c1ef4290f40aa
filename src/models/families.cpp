#include "models/families.h"

namespace keel {

void add_built_in_families(Registry& registry) {
  const auto add = [&](const char* model_type, const std::string& name, auto read) {
    registry.add(model_type, ModelFamily{read, {name + "ForCausalLM", name + "Model"}});
  };
  const auto add_with_towers = [&](const char* model_type, const std::string& name, auto read) {
    registry.add(model_type, ModelFamily{[read, &registry](const HfConfig& config) { return read(config, registry); },
                                         {name + "ForConditionalGeneration", name + "Model"}});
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
  add_with_towers("llava", "Llava", read_llava);
  add_with_towers("video_llava", "VideoLlava", read_video_llava);
}

}  // namespace keel
