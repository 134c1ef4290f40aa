#include "models/families.h"
#include "models/llama_parts.h"

namespace keel {

Architecture read_mixtral(const HfConfig& config) {
  if (config.rate("router_jitter_noise", 0) != 0)
    throw config.refuse("router_jitter_noise", "keel adds no noise. Set model.config.router_jitter_noise=0.");
  const LlamaParts parts(config.with_defaults(R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5})"),
                         {.max_positions = 131072, .kv_heads = 8});
  const std::int64_t window = config.has("sliding_window") ? read_window(config) : 0;
  const std::int64_t width = config.size("intermediate_size");
  const RouterSpec router = parts.router(/*default_top=*/2, width, parts.layers());
  return parts.decoder([&](std::int64_t number) {
    DecoderLayerSpec layer = parts.layer(number);
    layer.attention.window = window;
    layer.router.emplace(router).linear = parts.linear(number, "block_sparse_moe.gate");
    layer.feed_forward = parts.gated_mlp(number, "block_sparse_moe.experts.{}", width, {"w1", "w3", "w2"});
    return as_branches(layer);
  });
}

}  // namespace keel
