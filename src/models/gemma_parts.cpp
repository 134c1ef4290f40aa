#include "models/gemma_parts.h"

#include <nlohmann/json.hpp>

#include "nn/architecture/config_json.h"

namespace keel {

HfConfig with_gemma_defaults(const HfConfig& config) {
  // "vision" leaves text causal.
  if (json_of(config).value("use_bidirectional_attention", Json()) != "vision")
    config.refuse_if_set("use_bidirectional_attention", "keel trains only causal models. Choose one.");
  // A nested config leaves out the sizes that are these.
  return config.with_defaults(R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "pad_token_id": 0, "tie_word_embeddings": true})");
}

LlamaParts gemma_parts(const HfConfig& config, const std::string& prefix, bool has_zero_centred_norms) {
  const double logit_cap = config.positive("final_logit_softcapping", 0);

  return {config.has("hidden_activation") ? config : config.with(R"({"hidden_activation": "gelu_pytorch_tanh"})"),
          {.max_positions = 131072,
           .kv_heads = 4,
           .head_size = 256,
           .prefix = prefix,
           .activation_field = "hidden_activation",
           .has_zero_centred_norms = has_zero_centred_norms,
           .scales_embedding = true,
           .logit_cap = logit_cap}};
}

LayerSpec sandwiched(const LlamaParts& parts, DecoderLayerSpec layer, std::int64_t number) {
  layer.feed_forward_norm = parts.norm(number, "pre_feedforward_layernorm");
  LayerSpec branches = as_branches(layer);
  branches.branches[0].norm_after = parts.norm(number, "post_attention_layernorm");
  branches.branches[1].norm_after = parts.norm(number, "post_feedforward_layernorm");
  return branches;
}

}  // namespace keel
