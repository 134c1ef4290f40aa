#include "models/families.h"
#include "models/qwen_parts.h"

namespace keel {

Architecture read_qwen3_moe(const HfConfig& config) {
  const std::int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const LlamaParts parts(config, {.max_positions = 32768, .kv_heads = 4});
  const QwenExperts experts(config, parts, /*default_top=*/8);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = qwen3_layer(config, parts, number);
    layer.attention.window = window;
    experts.add_to(layer, number);
    return as_branches(layer);
  });
}

}  // namespace keel
