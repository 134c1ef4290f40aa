#include "models/llama_parts.h"

#include <cmath>

#include "nn/architecture/size_limits.h"

namespace keel {
namespace {

AttentionSpec read_heads(const HfConfig& config, const LlamaDefaults& defaults) {
  const std::int64_t heads = config.size("num_attention_heads");
  const std::int64_t kv_heads = config.size(
      "num_key_value_heads", config.is_null("num_key_value_heads") ? heads : defaults.kv_heads.value_or(heads));
  const std::int64_t head_size =
      config.size("head_dim", defaults.head_size.value_or(config.size("hidden_size") / heads));
  if (heads % kv_heads != 0)
    throw config.refuse("num_key_value_heads", fmt::format("it must divide num_attention_heads, {}.", heads));
  if (head_size == 0 || head_size % 2 != 0)
    throw config.refuse("head_dim", fmt::format("rotary embedding needs heads of an even size, not {}.", head_size));
  if (head_size > 1 << 16)
    throw config.refuse("head_dim", fmt::format("keel supports heads of a size up to 65,536, not {}.", head_size));
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = 1 / std::sqrt(static_cast<double>(head_size)),
          .dropout = config.rate("attention_dropout", 0)};
}

/// transformers counts a negative id from the end.
std::optional<std::int64_t> read_padding_id(const HfConfig& config, std::int64_t vocabulary) {
  if (!config.has("pad_token_id")) return std::nullopt;
  const std::int64_t id = config.integer("pad_token_id", -vocabulary);
  if (id >= vocabulary)
    throw config.refuse("pad_token_id", fmt::format("the vocabulary has {} tokens. Remove it.", vocabulary));
  return id < 0 ? id + vocabulary : id;
}

}  // namespace

LlamaParts::LlamaParts(const HfConfig& config, const LlamaDefaults& defaults)
    : config_(config),
      defaults_(defaults),
      hidden_(config.size("hidden_size")),
      attention_(read_heads(config, defaults)),
      deviation_(config.positive("initializer_range", 0.02)),
      eps_(config.positive("rms_norm_eps", 1e-6)),
      activation_(config.activation(defaults.activation_field, "silu")) {
  sizes_ = {.vocabulary = config.size("vocab_size"),
            .layers = read_layer_count(config),
            .heads = attention_.heads,
            .kv_heads = attention_.kv_heads,
            .feed_forward_width = config.size("intermediate_size"),
            .max_positions = config.size("max_position_embeddings", defaults.max_positions),
            .base_prefix = defaults.prefix};
  require_countable(config, sizes_, "hidden_size", attention_.head_size);
  attention_.rotary = rotary(config, attention_.head_size);
  sizes_.short_length = attention_.rotary->short_length();
  sizes_.positions_are_limited = attention_.rotary->is_length_bound();
}

std::string LlamaParts::name_in(std::int64_t layer, const std::string& name) const {
  return fmt::format("{}layers.{}.{}", sizes_.base_prefix, layer, name);
}

LinearSpec LlamaParts::linear(std::int64_t layer, const std::string& name, bool bias) const {
  return {name_in(layer, name), bias, deviation_};
}

NormSpec LlamaParts::norm(std::int64_t layer, const std::string& name) const {
  return norm_named(name_in(layer, name));
}

NormSpec LlamaParts::norm_named(std::string name) const {
  return {std::move(name), NormKind::rms, eps_, defaults_.has_zero_centred_norms};
}

std::shared_ptr<const Rotary> LlamaParts::rotary(const HfConfig& config, std::int64_t head_size) const {
  return std::make_shared<const Rotary>(config, head_size, sizes_.max_positions, defaults_.rotary);
}

void LlamaParts::add_head_norms(AttentionSpec& attention, std::int64_t layer) const {
  attention.query_norm = norm(layer, "self_attn.q_norm");
  attention.key_norm = norm(layer, "self_attn.k_norm");
}

FeedForwardSpec LlamaParts::gated_mlp(std::int64_t layer, const std::string& name, std::int64_t width,
                                      const Projections& projections) const {
  const auto projection = [&](std::size_t which) { return linear(layer, name + "." + projections.at(which)); };
  return {width, activation_, projection(0), projection(1), projection(2)};
}

DecoderLayerSpec LlamaParts::layer(std::int64_t number) const {
  DecoderLayerSpec layer{.hidden = hidden_,
                         .attention_norm = norm(number, "input_layernorm"),
                         .attention = attention_,
                         .feed_forward_norm = norm(number, "post_attention_layernorm"),
                         .feed_forward = gated_mlp(number, "mlp", sizes_.feed_forward_width)};
  layer.attention.query = linear(number, "self_attn.q_proj");
  layer.attention.key = linear(number, "self_attn.k_proj");
  layer.attention.value = linear(number, "self_attn.v_proj");
  layer.attention.output = linear(number, "self_attn.o_proj");
  return layer;
}

RouterSpec LlamaParts::router(std::int64_t default_top, std::int64_t width, std::int64_t sparse_layers) const {
  // transformers takes either of a family's two names.
  const char* count_field = config_.has("num_experts") ? "num_experts" : "num_local_experts";
  if (!config_.has(count_field) && config_.has("n_routed_experts")) count_field = "n_routed_experts";
  RouterSpec router{.experts = config_.size(count_field), .top = config_.size("num_experts_per_tok", default_top)};
  if (router.top > router.experts)
    throw config_.refuse("num_experts_per_tok", fmt::format("a layer has only {} experts.", router.experts));
  if (router.experts * layers() > 1 << 18) throw config_.refuse(count_field, "no model has so many.");
  Architecture widest = sizes_;
  widest.feed_forward_width = width * router.experts;
  require_countable(config_, widest, "hidden_size", attention_.head_size);
  if (sparse_layers == 0) return router;
  // transformers averages the layers' auxiliary losses, and counts each of a token's choices in full.
  router.balance_loss = config_.rate("router_aux_loss_coef", 0.001) * static_cast<double>(router.top) /
                        static_cast<double>(sparse_layers);
  return router;
}

EmbeddingSpec LlamaParts::embedding() const {
  const std::optional<std::int64_t> padding_id = read_padding_id(config_, sizes_.vocabulary);
  const Stored tokens{sizes_.base_prefix + "embed_tokens.weight",
                      {sizes_.vocabulary, hidden_},
                      {.deviation = deviation_, .zero_row = padding_id}};
  return {.words = tokens,
          .padding_id = padding_id,
          .scale = defaults_.scales_embedding ? std::sqrt(static_cast<double>(hidden_)) : 1};
}

Architecture LlamaParts::decoder(const std::function<LayerSpec(std::int64_t)>& layer_of) const {
  std::vector<LayerSpec> all;
  all.reserve(layers());
  for (std::int64_t number = 0; number < layers(); ++number) all.push_back(layer_of(number));
  return as_decoder(sizes_, embedding(), all, norm_named(sizes_.base_prefix + "norm"),
                    config_.flag("tie_word_embeddings", false), defaults_.logit_cap);
}

Architecture LlamaParts::decoder_of_blocks(const std::function<void(ModelBuilder&)>& add_layers) const {
  return as_decoder(sizes_, embedding(), add_layers, norm_named(sizes_.base_prefix + "norm"),
                    config_.flag("tie_word_embeddings", false), defaults_.logit_cap);
}

void set_biases(FeedForwardSpec& mlp, bool has_them) {
  mlp.activated.bias = mlp.multiplier->bias = mlp.output.bias = has_them;
}

void set_biases(AttentionSpec& attention, bool on_inputs, bool on_output) {
  attention.query.bias = attention.key.bias = attention.value.bias = on_inputs;
  attention.output.bias = on_output;
}

std::int64_t read_window(const HfConfig& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

}  // namespace keel
