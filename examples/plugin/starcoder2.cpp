// StarCoder2: Llama with layer norms, biases and an ungated feed-forward layer. keel's blocks cover all of that.
#include <keel/layers.h>

#include <cmath>

#include "example.h"

keel::Architecture example::read_starcoder2(const keel::HfConfig& config) {
  using namespace keel;
  const std::int64_t hidden = config.size("hidden_size");
  const Architecture model{.vocabulary = config.size("vocab_size"),
                           .layers = config.size("num_hidden_layers"),
                           .heads = config.size("num_attention_heads"),
                           .kv_heads = config.size("num_key_value_heads"),
                           .feed_forward_width = config.size("intermediate_size"),
                           .max_positions = config.size("max_position_embeddings")};
  const std::int64_t head_size = hidden / model.heads;
  const double deviation = config.positive("initializer_range", 0.018042);
  const double eps = config.positive("norm_epsilon", 1e-5);
  const bool bias = config.flag("use_bias", true);

  DecoderLayerSpec layer{.hidden = hidden, .residual_dropout = config.rate("residual_dropout", 0)};
  layer.attention = {.heads = model.heads,
                     .kv_heads = model.kv_heads,
                     .head_size = head_size,
                     .scale = 1 / std::sqrt(static_cast<double>(head_size)),
                     .window = config.integer("sliding_window", 0, 0),
                     .dropout = config.rate("attention_dropout", 0),
                     .rotary = std::make_shared<Rotary>(config, head_size, model.max_positions)};
  layer.feed_forward = {model.feed_forward_width, config.activation("hidden_act", "gelu_pytorch_tanh")};

  std::vector<DecoderLayerSpec> layers;
  for (std::int64_t i = 0; i < model.layers; ++i) {
    const std::string prefix = fmt::format("model.layers.{}.", i);
    const auto linear = [&](const char* name) { return LinearSpec{prefix + name, bias, deviation}; };
    layer.attention_norm = {prefix + "input_layernorm", NormKind::layer, eps};
    layer.attention.query = linear("self_attn.q_proj");
    layer.attention.key = linear("self_attn.k_proj");
    layer.attention.value = linear("self_attn.v_proj");
    layer.attention.output = linear("self_attn.o_proj");
    layer.feed_forward_norm = {prefix + "post_attention_layernorm", NormKind::layer, eps};
    layer.feed_forward.activated = linear("mlp.c_fc");
    layer.feed_forward.output = linear("mlp.c_proj");
    layers.push_back(layer);
  }
  const Stored words{"model.embed_tokens.weight", {model.vocabulary, hidden}, {.deviation = deviation}};
  const EmbeddingSpec embedding{.words = words, .dropout = config.rate("embedding_dropout", 0)};
  return as_decoder(model, embedding, layers, {"model.norm", NormKind::layer, eps},
                    config.flag("tie_word_embeddings", true));
}
