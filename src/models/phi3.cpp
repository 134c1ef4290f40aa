#include <nlohmann/json.hpp>

#include "models/families.h"
#include "models/llama_parts.h"
#include "nn/architecture/config_json.h"
#include "nn/attention/rotary_config.h"

namespace keel {
namespace {

/// The first releases call LongRoPE `su` or `yarn`.
HfConfig with_longrope(const HfConfig& config) {
  const std::optional<HfConfig> scaling = rotary_object(config);
  if (!scaling || (rotary_kind(*scaling) != "su" && rotary_kind(*scaling) != "yarn")) return config;
  return config.with(Json{{"rope_scaling", json_of(scaling->with(R"({"rope_type": "longrope"})"))}}.dump());
}

}  // namespace

Architecture read_phi3(const HfConfig& given) {
  const HfConfig config = with_longrope(given).with_defaults(
      R"({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096, "pad_token_id": 32000})");
  if (config.rate("embd_pdrop", 0) != 0)
    throw config.refuse("embd_pdrop", "transformers' Phi-3 drops no embeddings. Set it to 0.");
  const LlamaParts parts(config, {.max_positions = 4096, .rotary = {.may_be_partial = true}});
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    AttentionSpec& attention = layer.attention;
    FeedForwardSpec& mlp = layer.feed_forward;
    const std::int64_t keys = attention.kv_heads * attention.head_size;
    fuse(parts.name_in(number, "self_attn.qkv_proj"),
         {{&attention.query, attention.heads * attention.head_size}, {&attention.key, keys}, {&attention.value, keys}});
    fuse(parts.name_in(number, "mlp.gate_up_proj"), {{&mlp.activated, mlp.width}, {&*mlp.multiplier, mlp.width}});
    attention.window = config.size("sliding_window", 0);
    layer.residual_dropout = config.rate("resid_pdrop", 0);
    return as_branches(layer);
  });
}

}  // namespace keel
