#include <cmath>

#include "models/families.h"
#include "models/gemma_parts.h"

namespace keel {

Architecture read_gemma2(const HfConfig& given) {
  const HfConfig config = with_gemma_defaults(given).with_defaults(
      R"({"max_position_embeddings": 8192, "final_logit_softcapping": 30, "attn_logit_softcapping": 50})");
  const LlamaParts parts = gemma_parts(config, "model.", /*has_zero_centred_norms=*/true);
  const std::vector<bool> slides = read_layer_types(config, "sliding_attention", /*period=*/2);
  const bool bias = config.flag("attention_bias", false);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, bias, bias);
    layer.attention.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
    layer.attention.soft_cap = config.positive("attn_logit_softcapping", 0);
    layer.attention.window = slides[number] ? read_needed_window(config, 4096) : 0;
    return sandwiched(parts, layer, number);
  });
}

}  // namespace keel
