#include "models/families.h"
#include "models/llama_parts.h"

namespace keel {

Architecture read_llama(const HfConfig& config) {
  const LlamaParts parts(config, {.max_positions = 2048});
  const bool attention_bias = config.flag("attention_bias", false);
  const bool mlp_bias = config.flag("mlp_bias", false);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, attention_bias, attention_bias);
    set_biases(layer.feed_forward, mlp_bias);
    return as_branches(layer);
  });
}

}  // namespace keel
