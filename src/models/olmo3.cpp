#include "models/families.h"
#include "models/layer_types.h"

namespace keel {

Architecture read_olmo3(const HfConfig& given) {
  constexpr double usual_theta = 5e5;
  const HfConfig config = given.with_defaults(R"({"rms_norm_eps": 1e-5, "pad_token_id": 1})");
  const LlamaParts parts(with_rotary_of(config, "full_attention", "rope_theta", usual_theta), {.max_positions = 2048});
  // transformers gives `rope_theta` to full attention alone.
  const auto local_rotary =
      parts.rotary(with_rotary_of(config, "sliding_attention", "", usual_theta), parts.layer(0).attention.head_size);
  const std::vector<bool> slides = read_layer_types(config, "sliding_attention", /*period=*/4);
  const bool bias = config.flag("attention_bias", false);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, bias, bias);
    parts.add_head_norms(layer.attention, number);
    layer.attention.norms_span_heads = true;
    if (slides[number]) {
      layer.attention.window = read_needed_window(config, 4096);
      layer.attention.rotary = local_rotary;
    }
    LayerSpec branches = as_branches(layer);
    for (BranchSpec& branch : branches.branches) branch.norm_before.reset();
    branches.branches[0].norm_after = parts.norm(number, "post_attention_layernorm");
    branches.branches[1].norm_after = parts.norm(number, "post_feedforward_layernorm");
    return branches;
  });
}

}  // namespace keel
