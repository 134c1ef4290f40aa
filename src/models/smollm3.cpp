#include "models/families.h"
#include "models/layer_types.h"

namespace keel {

Architecture read_smollm3(const HfConfig& given) {
  const HfConfig config =
      given.with_defaults(R"({"rope_theta": 2e6, "tie_word_embeddings": true, "pad_token_id": 128004})");
  const LlamaParts parts(config, {.max_positions = 32768, .kv_heads = 4});
  // Despite its name, a 1 in it marks a layer that has RoPE.
  const std::vector<std::int64_t> listed = config.ids("no_rope_layers");
  if (!listed.empty() && std::ssize(listed) < parts.layers())
    throw config.refuse("no_rope_layers",
                        fmt::format("it must have one entry for each of the {} layers.", parts.layers()));
  const auto has_rope = [&](std::int64_t number) {
    return listed.empty() ? (number + 1) % config.size("no_rope_layer_interval", 4) != 0 : listed[number] != 0;
  };
  const bool may_slide = config.flag("use_sliding_window", false) && config.has("sliding_window");
  const std::vector<bool> slides = read_layer_types(
      config, "sliding_attention", [&](std::int64_t number) { return may_slide && !has_rope(number); });
  const bool bias = config.flag("attention_bias", false);
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    set_biases(layer.attention, bias, bias);
    set_biases(layer.feed_forward, config.flag("mlp_bias", false));
    if (!has_rope(number)) layer.attention.rotary = nullptr;
    if (slides[number]) layer.attention.window = config.size("sliding_window");
    return as_branches(layer);
  });
}

}  // namespace keel
