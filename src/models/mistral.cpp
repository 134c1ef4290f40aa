#include "models/families.h"
#include "models/llama_parts.h"

namespace keel {

Architecture read_mistral(const HfConfig& config) {
  config.refuse_if_set("layer_types", "Mistral has one kind of layer. Remove it.");
  const LlamaParts parts(config, {.max_positions = 131072, .kv_heads = 8});
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    layer.attention.window = read_window(config);
    return as_branches(layer);
  });
}

}  // namespace keel
