#include "models/families.h"
#include "models/qwen_parts.h"

namespace keel {

Architecture read_qwen3(const HfConfig& config) {
  const std::vector<std::int64_t> windows = read_qwen_windows(config);
  const LlamaParts parts(config, {.max_positions = 32768, .kv_heads = 32, .head_size = 128});
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = qwen3_layer(config, parts, number);
    layer.attention.window = windows[number];
    return as_branches(layer);
  });
}

}  // namespace keel
