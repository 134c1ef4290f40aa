#include "models/families.h"
#include "models/qwen_parts.h"

namespace keel {

Architecture read_qwen2(const HfConfig& config) {
  config.refuse_if_set("dual_chunk_attention_config", "keel has no dual chunk attention. Remove it.");
  const std::vector<std::int64_t> windows = read_qwen_windows(config);
  const LlamaParts parts(config, {.max_positions = 32768, .kv_heads = 32});
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, /*on_inputs=*/true, /*on_output=*/false);
    layer.attention.window = windows[number];
    return as_branches(layer);
  });
}

}  // namespace keel
