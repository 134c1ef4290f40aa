#include <cmath>

#include "models/deepseek_parts.h"
#include "models/families.h"
#include "nn/attention/latent_attention.h"
#include "nn/attention/rotary_config.h"

namespace keel {
namespace {

/// `plain` is the attention that Llama would have, with heads of the size that RoPE turns.
LatentAttentionSpec read_latent_attention(const HfConfig& config, const AttentionSpec& plain) {
  if (plain.kv_heads != plain.heads)
    throw config.refuse("num_key_value_heads", "latent attention has one for each head. Remove it.");
  const auto size = [&](const char* field, std::int64_t fallback) {
    if (config.size(field, fallback) > 1 << 16) throw config.refuse(field, "keel supports up to 65,536.");
    return config.size(field, fallback);
  };
  LatentAttentionSpec latent{
      .heads = plain.heads,
      .query_rank = config.is_null("q_lora_rank") ? 0 : size("q_lora_rank", 1536),
      .kv_rank = size("kv_lora_rank", 512),
      .plain_size = size("qk_nope_head_dim", 128),
      .rotary_size = plain.head_size,
      .value_size = size("v_head_dim", 128),
      .pairs_neighbours = !config.is_null("rope_interleave") && config.flag("rope_interleave", true),
      .bias = config.flag("attention_bias", false),
      .dropout = plain.dropout,
      .deviation = plain.query.deviation,
      .eps = 1e-6,  // whatever `rms_norm_eps` is
      .rotary = plain.rotary};
  latent.scale = 1 / std::sqrt(static_cast<double>(latent.plain_size + latent.rotary_size));
  if (const std::optional<HfConfig> scaling = rotary_object(config); scaling && scaling->has("mscale_all_dim"))
    latent.scale *= std::pow(yarn_amplitude(scaling->positive("factor"), scaling->number("mscale_all_dim")), 2);
  return latent;
}

}  // namespace

Architecture read_deepseek_v3(const HfConfig& given) {
  const HfConfig config =
      given
          .with_defaults(R"({"n_group": 8, "topk_group": 4, "first_k_dense_replace": 3, "routed_scaling_factor": 2.5})")
          .with(fmt::format(R"({{"head_dim": {}}})", given.size("qk_rope_head_dim", 64)));
  const LlamaParts parts(config, {.max_positions = 4096});
  const DeepseekExperts experts(config, parts);
  LatentAttentionSpec attention = read_latent_attention(config, parts.layer(0).attention);
  Architecture model = parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    experts.add_to(layer, number);
    attention.prefix = parts.name_in(number, "self_attn.");
    LayerSpec branches = as_branches(layer);
    branches.branches[0] = branch_of<LatentAttention>(layer.attention_norm, attention, layer.hidden);
    return branches;
  });
  experts.carry_prediction_layers(model);
  return model;
}

}  // namespace keel
