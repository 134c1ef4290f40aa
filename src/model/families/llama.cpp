// Llama, and the families that differ from it only in a few switches.
#include <cmath>

#include "model/blocks.h"
#include "model/families/families.h"
#include "model/rotary.h"

namespace keel {
namespace {

/// The experts of a family that has them.
struct Mixture {
  std::int64_t experts = 0;
  std::int64_t top = 0;
  std::int64_t width = 0;
  bool normalises = true;
  std::vector<bool> layers;  ///< Whether each has experts.
  std::string module = "mlp";
  std::array<std::string, 3> projections{"gate_proj", "up_proj", "down_proj"};
  bool has_empty_shared_expert = false;
};

struct Variant {
  std::int64_t default_positions = 0;
  std::optional<std::int64_t> default_kv_heads;   ///< Else one for each head.
  std::optional<std::int64_t> default_head_size;  ///< Else hidden / heads.
  bool input_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;
  bool head_norms = false;
  std::vector<std::int64_t> windows;  ///< For each layer, or empty; 0 is no window.
  std::optional<Mixture> mixture;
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

/// transformers takes either name for the number of experts.
Mixture read_mixture(const HfConfig& config, std::int64_t width, std::int64_t default_top) {
  Mixture mixture{.experts = config.size(config.has("num_experts") ? "num_experts" : "num_local_experts"),
                  .top = config.size("num_experts_per_tok", default_top),
                  .width = width,
                  .layers = std::vector<bool>(read_layer_count(config), true)};
  if (mixture.top > mixture.experts)
    throw config.refuse("num_experts_per_tok", fmt::format("a layer has only {} experts.", mixture.experts));
  if (mixture.experts * std::ssize(mixture.layers) > 1 << 18)
    throw config.refuse(config.has("num_experts") ? "num_experts" : "num_local_experts", "no model has so many.");
  return mixture;
}

Mixture read_qwen_mixture(const HfConfig& config, std::int64_t default_top) {
  Mixture mixture = read_mixture(config, config.size("moe_intermediate_size"), default_top);
  mixture.normalises = config.flag("norm_topk_prob", false);
  const std::vector<std::int64_t> dense = config.ids("mlp_only_layers");
  for (std::int64_t i = 0; i < std::ssize(mixture.layers); ++i)
    mixture.layers[i] = (i + 1) % config.size("decoder_sparse_step", 1) == 0 && std::ranges::count(dense, i) == 0;
  return mixture;
}

void add_experts(DecoderLayerSpec& layer, const std::string& prefix, const Mixture& mixture, const HfConfig& config) {
  const std::string module = prefix + mixture.module;
  FeedForwardSpec& expert = layer.feed_forward;
  // transformers averages the layers' balance losses, and counts each of a token's choices in full.
  const double balance = config.rate("router_aux_loss_coef", 0.001) * static_cast<double>(mixture.top) /
                         static_cast<double>(std::ranges::count(mixture.layers, true));
  layer.router = {
      {module + ".gate", false, expert.output.deviation}, mixture.experts, mixture.top, mixture.normalises, balance};
  expert.width = mixture.width;
  expert.activated.name = module + ".experts.{}." + mixture.projections[0];
  expert.multiplier->name = module + ".experts.{}." + mixture.projections[1];
  expert.output.name = module + ".experts.{}." + mixture.projections[2];
  if (!mixture.has_empty_shared_expert) return;
  layer.unused = {{module + ".shared_expert.gate_proj.weight", {0, layer.hidden}},
                  {module + ".shared_expert.up_proj.weight", {0, layer.hidden}},
                  {module + ".shared_expert.down_proj.weight", {layer.hidden, 0}},
                  {module + ".shared_expert_gate.weight", {1, layer.hidden}}};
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
    if (variant.mixture && variant.mixture->layers[i]) add_experts(layers.back(), prefix, *variant.mixture, config);
  }
  if (variant.mixture) {
    Architecture widest = model;
    widest.feed_forward_width = variant.mixture->width * variant.mixture->experts;
    require_countable(config, widest, "hidden_size", head_size);
  }
  for (const DecoderLayerSpec& layer : layers) {
    model.feed_forward_width = std::min(model.feed_forward_width, layer.feed_forward.width);
    if (layer.router) model.experts = layer.router->experts;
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

Architecture read_mixtral(const HfConfig& config) {
  if (config.rate("router_jitter_noise", 0) != 0)
    throw config.refuse("router_jitter_noise", "keel adds no noise. Set model.config.router_jitter_noise=0.");
  Mixture mixture = read_mixture(config, config.size("intermediate_size"), 2);
  mixture.module = "block_sparse_moe";
  mixture.projections = {"w1", "w3", "w2"};
  const std::int64_t window = config.has("sliding_window") ? read_window(config) : 0;
  return read_variant(config.with_defaults(R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5})"),
                      {.default_positions = 131072,
                       .default_kv_heads = 8,
                       .windows = std::vector<std::int64_t>(mixture.layers.size(), window),
                       .mixture = mixture});
}

Architecture read_qwen2_moe(const HfConfig& config) {
  if (config.integer("shared_expert_intermediate_size", 0, 5632) != 0)
    throw config.refuse("shared_expert_intermediate_size", "keel has no shared experts. Choose a model without.");
  if (!config.has("layer_types")) config.refuse_if_set("use_sliding_window", "`layer_types` must say where. Add it.");
  Mixture mixture = read_qwen_mixture(config, 4);
  mixture.has_empty_shared_expert = true;
  return read_variant(config, {.default_positions = 32768,
                               .default_kv_heads = 16,
                               .input_bias = config.flag("qkv_bias", true),
                               .windows = read_qwen_windows(config),
                               .mixture = mixture});
}

Architecture read_qwen3_moe(const HfConfig& config) {
  const bool attention_bias = config.flag("attention_bias", false);
  const std::int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  return read_variant(config, {.default_positions = 32768,
                               .default_kv_heads = 4,
                               .input_bias = attention_bias,
                               .output_bias = attention_bias,
                               .head_norms = true,
                               .windows = std::vector<std::int64_t>(read_layer_count(config), window),
                               .mixture = read_qwen_mixture(config, 8)});
}

}  // namespace keel
