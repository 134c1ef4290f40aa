// Llama, and the families that differ from it only in a few switches.
#include <cmath>

#include "model/blocks.h"
#include "model/families/families.h"
#include "model/rotary.h"

namespace keel {
namespace {

struct Variant {
  std::int64_t default_positions = 0;
  std::optional<std::int64_t> default_kv_heads;   ///< Else one for each head.
  std::optional<std::int64_t> default_head_size;  ///< Else hidden / heads.
  bool input_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;
  bool head_norms = false;
  std::vector<std::int64_t> windows;  ///< For each layer, or empty; 0 is no window.
};

std::int64_t read_window(const HfConfig& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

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

/// transformers counts a negative id from the end.
std::optional<std::int64_t> read_padding_id(const HfConfig& config, std::int64_t vocabulary) {
  if (!config.has("pad_token_id")) return std::nullopt;
  const std::int64_t id = config.integer("pad_token_id", -vocabulary);
  if (id >= vocabulary)
    throw config.refuse("pad_token_id", fmt::format("the vocabulary has {} words. Remove it.", vocabulary));
  return id < 0 ? id + vocabulary : id;
}

Architecture read_variant(const HfConfig& config, const Variant& variant) {
  const std::int64_t hidden = config.size("hidden_size");
  const std::int64_t heads = config.size("num_attention_heads");
  const std::int64_t kv_heads = config.size(
      "num_key_value_heads", config.is_null("num_key_value_heads") ? heads : variant.default_kv_heads.value_or(heads));
  const std::int64_t head_size = config.size("head_dim", variant.default_head_size.value_or(hidden / heads));
  if (heads % kv_heads != 0) {
    throw config.refuse("num_key_value_heads", fmt::format("it must divide num_attention_heads, {}.", heads));
  }
  if (head_size == 0 || head_size % 2 != 0) {
    throw config.refuse("head_dim", fmt::format("rotary embedding needs heads of an even size, not {}.", head_size));
  }
  if (head_size > 1 << 16)
    throw config.refuse("head_dim", fmt::format("keel supports heads of a size up to 65,536, not {}.", head_size));
  Architecture model{.vocabulary = config.size("vocab_size"),
                     .layers = read_layer_count(config),
                     .heads = heads,
                     .kv_heads = kv_heads,
                     .feed_forward_width = config.size("intermediate_size"),
                     .max_positions = config.size("max_position_embeddings", variant.default_positions),
                     .base_prefix = "model."};
  require_countable(config, model, "hidden_size", head_size);
  const auto rotary = std::make_shared<const Rotary>(config, head_size, model.max_positions);
  model.positions_are_limited = rotary->is_length_bound();
  const double deviation = config.positive("initializer_range", 0.02);
  const double eps = config.positive("rms_norm_eps", 1e-6);
  // Read first: g++ 15 destroys members twice if an initialiser throws after a nested one.
  const double dropout = config.rate("attention_dropout", 0);
  const auto activation = config.activation("hidden_act", "silu");
  const std::optional<std::int64_t> padding_id = read_padding_id(config, model.vocabulary);

  std::vector<DecoderLayerSpec> layers;
  for (std::int64_t i = 0; i < model.layers; ++i) {
    const std::string prefix = fmt::format("model.layers.{}.", i);
    const auto norm = [&](const char* name) { return NormSpec{prefix + name, NormKind::rms, eps}; };
    const auto head_norm = [&](const char* name) {
      return variant.head_norms ? std::optional(norm(name)) : std::nullopt;
    };
    const auto linear = [&](const char* name, bool bias) { return LinearSpec{prefix + name, bias, deviation}; };
    layers.push_back({.hidden = hidden,
                      .attention_norm = norm("input_layernorm"),
                      .attention = {.heads = heads,
                                    .kv_heads = kv_heads,
                                    .head_size = head_size,
                                    .scale = 1 / std::sqrt(static_cast<double>(head_size)),
                                    .window = variant.windows.empty() ? 0 : variant.windows[i],
                                    .dropout = dropout,
                                    .rotary = rotary,
                                    .query = linear("self_attn.q_proj", variant.input_bias),
                                    .key = linear("self_attn.k_proj", variant.input_bias),
                                    .value = linear("self_attn.v_proj", variant.input_bias),
                                    .output = linear("self_attn.o_proj", variant.output_bias),
                                    .query_norm = head_norm("self_attn.q_norm"),
                                    .key_norm = head_norm("self_attn.k_norm")},
                      .feed_forward_norm = norm("post_attention_layernorm"),
                      .feed_forward = {.width = model.feed_forward_width,
                                       .activation = activation,
                                       .activated = linear("mlp.gate_proj", variant.feed_forward_bias),
                                       .multiplier = linear("mlp.up_proj", variant.feed_forward_bias),
                                       .output = linear("mlp.down_proj", variant.feed_forward_bias)}});
  }
  const EmbeddingSpec embedding{.words = {"model.embed_tokens.weight",
                                          {model.vocabulary, hidden},
                                          {.deviation = deviation, .zero_row = padding_id}},
                                .padding_id = padding_id};
  return as_decoder(model, embedding, layers, {"model.norm", NormKind::rms, eps},
                    config.flag("tie_word_embeddings", false));
}

}  // namespace

Architecture read_llama(const HfConfig& config) {
  const bool attention_bias = config.flag("attention_bias", false);
  return read_variant(config, {.default_positions = 2048,
                               .input_bias = attention_bias,
                               .output_bias = attention_bias,
                               .feed_forward_bias = config.flag("mlp_bias", false)});
}

Architecture read_mistral(const HfConfig& config) {
  config.refuse_if_set("layer_types", "Mistral has one kind of layer. Remove it.");
  return read_variant(config, {.default_positions = 131072,
                               .default_kv_heads = 8,
                               .windows = std::vector<std::int64_t>(read_layer_count(config), read_window(config))});
}

Architecture read_qwen2(const HfConfig& config) {
  config.refuse_if_set("dual_chunk_attention_config", "keel has no dual chunk attention. Remove it.");
  return read_variant(
      config,
      {.default_positions = 32768, .default_kv_heads = 32, .input_bias = true, .windows = read_qwen_windows(config)});
}

Architecture read_qwen3(const HfConfig& config) {
  const bool attention_bias = config.flag("attention_bias", false);
  return read_variant(config, {.default_positions = 32768,
                               .default_kv_heads = 32,
                               .default_head_size = 128,
                               .input_bias = attention_bias,
                               .output_bias = attention_bias,
                               .head_norms = true,
                               .windows = read_qwen_windows(config)});
}

}  // namespace keel
