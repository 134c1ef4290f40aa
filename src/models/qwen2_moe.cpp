#include "models/families.h"
#include "models/qwen_parts.h"

namespace keel {

Architecture read_qwen2_moe(const HfConfig& config) {
  if (!config.has("layer_types")) config.refuse_if_set("use_sliding_window", "`layer_types` must say where. Add it.");
  const std::vector<std::int64_t> windows = read_qwen_windows(config);
  const LlamaParts parts(config, {.max_positions = 32768, .kv_heads = 16});
  const QwenExperts experts(config, parts, /*default_top=*/4);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, config.flag("qkv_bias", true), /*on_output=*/false);
    layer.attention.window = windows[number];
    experts.add_to(layer, number);
    experts.add_shared_to(layer, number, config.integer("shared_expert_intermediate_size", 0, 5632));
    return as_branches(layer);
  });
}

}  // namespace keel
