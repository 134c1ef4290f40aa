#include "models/deepseek_parts.h"
#include "models/families.h"

namespace keel {

Architecture read_glm4_moe(const HfConfig& given) {
  const HfConfig config = given.with_defaults(R"({"rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "n_group": 1,
      "topk_group": 1, "first_k_dense_replace": 1, "routed_scaling_factor": 1})");
  const LlamaParts parts(config, {.max_positions = 131072, .kv_heads = 8, .rotary = {.may_be_partial = true}});
  const DeepseekExperts experts(config, parts);
  Architecture model = parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, config.flag("attention_bias", false), /*on_output=*/false);
    if (config.flag("use_qk_norm", false)) parts.add_head_norms(layer.attention, number);
    experts.add_to(layer, number);
    return as_branches(layer);
  });
  experts.carry_prediction_layers(model);
  return model;
}

}  // namespace keel
