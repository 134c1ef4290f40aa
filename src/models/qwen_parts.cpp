#include "models/qwen_parts.h"

#include "nn/architecture/size_limits.h"

namespace keel {

std::vector<std::int64_t> read_qwen_windows(const HfConfig& config) {
  const std::int64_t layers = read_layer_count(config);
  const std::int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers) {
    throw config.refuse("layer_types", fmt::format("it must have one entry for each of the {} layers.", layers));
  }
  std::vector<std::int64_t> windows;
  for (std::int64_t i = 0; i < layers; ++i) {
    const bool slides = types.empty() ? i >= config.integer("max_window_layers", 0, 28) : types[i] != "full_attention";
    if (slides && !types.empty() && (types[i] != "sliding_attention" || window == 0)) {
      throw config.refuse("layer_types",
                          "keel supports only full_attention and, with use_sliding_window, sliding_attention.");
    }
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

Architecture qwen2_decoder(const HfConfig& config, const LlamaDefaults& defaults) {
  config.refuse_if_set("dual_chunk_attention_config", "keel has no dual chunk attention. Remove it.");
  const std::vector<std::int64_t> windows = read_qwen_windows(config);
  const LlamaParts parts(config, defaults);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, /*on_inputs=*/true, /*on_output=*/false);
    layer.attention.window = windows[number];
    return as_branches(layer);
  });
}

DecoderLayerSpec qwen3_layer(const HfConfig& config, const LlamaParts& parts, std::int64_t number) {
  DecoderLayerSpec layer = parts.layer(number);
  const bool bias = config.flag("attention_bias", false);
  set_biases(layer.attention, bias, bias);
  parts.add_head_norms(layer.attention, number);
  return layer;
}

QwenExperts::QwenExperts(const HfConfig& config, const LlamaParts& parts, std::int64_t default_top)
    : parts_(parts), width_(config.size("moe_intermediate_size")), is_sparse_(parts.layers()) {
  const std::vector<std::int64_t> dense = config.ids("mlp_only_layers");
  for (std::int64_t i = 0; i < parts.layers(); ++i)
    is_sparse_[i] = (i + 1) % config.size("decoder_sparse_step", 1) == 0 && std::ranges::count(dense, i) == 0;
  router_ = parts.router(default_top, width_, std::ranges::count(is_sparse_, true));
  router_.normalises = config.flag("norm_topk_prob", false);
}

void QwenExperts::add_to(DecoderLayerSpec& layer, std::int64_t number) const {
  if (!is_sparse_[number]) return;
  layer.router.emplace(router_).linear = parts_.linear(number, "mlp.gate");
  layer.feed_forward = parts_.gated_mlp(number, "mlp.experts.{}", width_);
}

void QwenExperts::add_shared_to(DecoderLayerSpec& layer, std::int64_t number, std::int64_t width) const {
  if (!layer.router) return;
  const SharedExpertSpec shared{parts_.gated_mlp(number, "mlp.shared_expert", width),
                                parts_.linear(number, "mlp.shared_expert_gate")};
  if (width > 0) {
    layer.shared_expert = shared;
    return;
  }
  layer.unused = {{shared.mlp.activated.name + ".weight", {0, layer.hidden}},
                  {shared.mlp.multiplier->name + ".weight", {0, layer.hidden}},
                  {shared.mlp.output.name + ".weight", {layer.hidden, 0}},
                  {shared.gate->name + ".weight", {1, layer.hidden}}};
}

}  // namespace keel
