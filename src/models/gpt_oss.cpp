#include "models/families.h"
#include "models/layer_types.h"

namespace keel {

Architecture read_gpt_oss(const HfConfig& given) {
  HfConfig config = given.with_defaults(R"({"rms_norm_eps": 1e-5, "rope_theta": 150000})");
  if (!config.has("rope_parameters")) {
    config = config.with(R"({"rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
        "original_max_position_embeddings": 4096}})");
  }
  if (config.positive("swiglu_limit", swiglu_limit) != swiglu_limit)
    throw config.refuse("swiglu_limit", "gpt-oss clamps at 7. Remove it.");
  if (config.text("hidden_act", "silu") != "silu")
    throw config.refuse("hidden_act", "gpt-oss has its own SwiGLU. Remove it.");
  const LlamaParts parts(config, {.max_positions = 131072, .kv_heads = 8, .head_size = 64});
  const std::vector<bool> slides = read_layer_types(config, "sliding_attention", /*period=*/2);
  const std::int64_t width = config.size("intermediate_size");
  // The releases' router_aux_loss_coef is 0.9, which would swamp the loss. transformers adds it only if this is set.
  const bool balances = config.flag("output_router_logits", false);
  const RouterSpec router = parts.router(/*default_top=*/4, width, balances ? parts.layers() : 0);
  const bool bias = config.flag("attention_bias", true);
  Architecture model = parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, bias, bias);
    layer.attention.sinks = parts.name_in(number, "self_attn.sinks");
    layer.attention.window = slides[number] ? read_needed_window(config, 128) : 0;
    layer.router.emplace(router).linear = parts.linear(number, "mlp.router", /*bias=*/true);
    layer.router->linear.bias_deviation = parts.deviation();
    layer.feed_forward = parts.gated_mlp(number, "mlp.experts.{}", width);
    layer.feed_forward.activation = Activation::clamped_swiglu;
    set_biases(layer.feed_forward, true);
    return as_branches(layer);
  });
  model.expert_storage = ExpertStorage::interleaved;
  return model;
}

}  // namespace keel
