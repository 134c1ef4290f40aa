#include "models/families.h"
#include "models/llama_parts.h"
#include "nn/attention/rotary_config.h"

namespace keel {

Architecture read_ministral3(const HfConfig& given) {
  given.refuse_if_set("layer_types", "Ministral 3 has one kind of layer. Remove it.");
  HfConfig config = given.with_defaults(R"({"rms_norm_eps": 1e-5, "pad_token_id": 11})");
  if (!rotary_object(config)) {
    config = config.with(R"({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
        "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})");
  }
  // transformers writes the last of these, and never reads it.
  const RotaryOptions rotary{.own_fields = {"llama_4_scaling_beta", "max_position_embeddings"}};
  const LlamaParts parts(config, {.max_positions = 262144, .kv_heads = 8, .head_size = 128, .rotary = rotary});
  const HfConfig scaling = rotary_object(config).value();
  const auto query_rotary = parts.layer(0).attention.rotary->growing(scaling.number("llama_4_scaling_beta"),
                                                                     scaling.size("original_max_position_embeddings"));
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    layer.attention.query_rotary = query_rotary;
    layer.attention.window = config.size("sliding_window", 0);
    return as_branches(layer);
  });
}

}  // namespace keel
