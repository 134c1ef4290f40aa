#include <cmath>

#include "models/families.h"
#include "nn/architecture/size_limits.h"
#include "nn/blocks.h"

namespace keel {
namespace {

/// transformers also accepts the names that other families use.
std::int64_t size_of(const HfConfig& config, const char* field, const char* alias,
                     std::optional<std::int64_t> fallback = {}) {
  return config.size(config.has(alias) ? alias : field, fallback);
}

DecoderLayerSpec read_layer(const HfConfig& config, const Architecture& model, std::int64_t hidden,
                            std::int64_t index) {
  const std::string prefix = fmt::format("transformer.h.{}.", index);
  const double deviation = config.positive("initializer_range", 0.02);
  const auto norm = [&](const char* name) {
    return NormSpec{prefix + name, NormKind::layer, config.positive("layer_norm_epsilon", 1e-5)};
  };
  const auto linear = [&](const char* name) { return LinearSpec{prefix + name, true, deviation, true}; };
  const auto fused = [&](int part) {
    return LinearSpec{prefix + "attn.c_attn", true, deviation, true, 3 * hidden, part * hidden};
  };
  const auto into_residual = [&](const char* name) {
    return LinearSpec{prefix + name, true, deviation / std::sqrt(2.0 * static_cast<double>(model.layers)), true};
  };
  const std::int64_t head_size = hidden / model.heads;
  double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<double>(head_size)) : 1;
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) scale /= static_cast<double>(index + 1);
  // Read first: g++ 15 destroys members twice if an initialiser throws after a nested one.
  const NormSpec attention_norm = norm("ln_1");
  const double attention_dropout = config.rate("attn_pdrop", 0.1);
  const auto activation = config.activation("activation_function", "gelu_new");
  const double residual_dropout = config.rate("resid_pdrop", 0.1);

  return {.hidden = hidden,
          .attention_norm = attention_norm,
          .attention = {.heads = model.heads,
                        .kv_heads = model.heads,
                        .head_size = head_size,
                        .scale = scale,
                        .dropout = attention_dropout,
                        .query = fused(0),
                        .key = fused(1),
                        .value = fused(2),
                        .output = into_residual("attn.c_proj")},
          .feed_forward_norm = norm("ln_2"),
          .feed_forward = {.width = model.feed_forward_width,
                           .activation = activation,
                           .activated = linear("mlp.c_fc"),
                           .output = into_residual("mlp.c_proj")},
          .residual_dropout = residual_dropout};
}

}  // namespace

Architecture read_gpt2(const HfConfig& config) {
  const std::int64_t hidden = size_of(config, "n_embd", "hidden_size");
  const std::int64_t heads = size_of(config, "n_head", "num_attention_heads");
  if (hidden % heads != 0) throw config.refuse("n_head", fmt::format("it must divide n_embd, {}.", hidden));
  Architecture model{
      .vocabulary = config.size("vocab_size"),
      .layers = read_layer_count(config, config.has("num_hidden_layers") ? "num_hidden_layers" : "n_layer"),
      .heads = heads,
      .kv_heads = heads,
      .feed_forward_width = config.size("n_inner", 4 * hidden),
      .max_positions = size_of(config, "n_positions", "max_position_embeddings", 1024),
      .positions_are_limited = true,
      .base_prefix = "transformer."};
  require_countable(config, model, config.has("hidden_size") ? "hidden_size" : "n_embd", hidden / heads);

  const Initialiser normal{.deviation = config.positive("initializer_range", 0.02)};
  const double dropout = config.rate("embd_pdrop", 0.1);
  const EmbeddingSpec embedding{.words = {"transformer.wte.weight", {model.vocabulary, hidden}, normal},
                                .positions = Stored{"transformer.wpe.weight", {model.max_positions, hidden}, normal},
                                .dropout = dropout};
  std::vector<DecoderLayerSpec> layers;
  layers.reserve(model.layers);
  for (std::int64_t i = 0; i < model.layers; ++i) layers.push_back(read_layer(config, model, hidden, i));
  NormSpec final_norm = layers.front().attention_norm;
  final_norm.name = "transformer.ln_f";
  return as_decoder(model, embedding, layers, final_norm, config.flag("tie_word_embeddings", true));
}

}  // namespace keel
