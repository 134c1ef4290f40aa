#include "models/families.h"
#include "models/qwen_parts.h"

namespace keel {

Architecture read_qwen2_moe(const HfConfig& config) {
  if (config.integer("shared_expert_intermediate_size", 0, 5632) != 0)
    throw config.refuse("shared_expert_intermediate_size", "keel has no shared experts. Choose a model without.");
  if (!config.has("layer_types")) config.refuse_if_set("use_sliding_window", "`layer_types` must say where. Add it.");
  const std::vector<std::int64_t> windows = read_qwen_windows(config);
  const LlamaParts parts(config, {.max_positions = 32768, .kv_heads = 16});
  const QwenExperts experts(config, parts, /*default_top=*/4);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, config.flag("qkv_bias", true), /*on_output=*/false);
    layer.attention.window = windows[number];
    experts.add_to(layer, number);
    if (layer.router) {
      const std::string shared = parts.name_in(number, "mlp.shared_expert");
      layer.unused = {{shared + ".gate_proj.weight", {0, layer.hidden}},
                      {shared + ".up_proj.weight", {0, layer.hidden}},
                      {shared + ".down_proj.weight", {layer.hidden, 0}},
                      {shared + "_gate.weight", {1, layer.hidden}}};
    }
    return as_branches(layer);
  });
}

}  // namespace keel
