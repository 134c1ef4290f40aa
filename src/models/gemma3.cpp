#include <cmath>

#include "models/families.h"
#include "models/gemma_parts.h"

namespace keel {

Architecture read_gemma3(const HfConfig& given) {
  given.refuse_if_set("attn_logit_softcapping", "transformers' Gemma 3 caps no scores. Set it to null.");
  const HfConfig config = with_gemma_defaults(given).with_defaults(R"({"vocab_size": 262208})");
  const LlamaParts parts = gemma_parts(with_rotary_of(config, "full_attention", "rope_theta", 1e6), "model.",
                                       /*has_zero_centred_norms=*/true);
  const auto local_rotary = parts.rotary(with_rotary_of(config, "sliding_attention", "rope_local_base_freq", 1e4),
                                         parts.layer(0).attention.head_size);
  const std::vector<bool> slides =
      read_layer_types(config, "sliding_attention", config.size("sliding_window_pattern", 6));
  const bool bias = config.flag("attention_bias", false);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, bias, bias);
    parts.add_head_norms(layer.attention, number);
    layer.attention.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
    if (slides[number]) {
      layer.attention.window = read_needed_window(config, 4096);
      layer.attention.rotary = local_rotary;
    }
    return sandwiched(parts, layer, number);
  });
}

}  // namespace keel
