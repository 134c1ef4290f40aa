#include <cmath>

#include "models/families.h"
#include "models/transformer_xl/memory_layer.h"
#include "nn/architecture/size_limits.h"

namespace keel {
namespace {

/// THUDM's model applies the embedding's dropout twice.
class TwiceDroppedEmbedding final : public Block {
 public:
  TwiceDroppedEmbedding(ModelBuilder& builder, const EmbeddingSpec& spec)
      : embedding_(builder, spec), dropout_(builder.dropout_rate(spec.dropout)) {}

  BlockTraits traits() const override { return embedding_.traits(); }

  Activations forward(const Pass& pass, const Activations& inputs) const override {
    const Tensor x = embedding_.forward(pass, inputs).at(hidden_name);
    return {{hidden_name, ops::dropout(pass, dropout_, dropout_site("embedding"), x)}};
  }

 private:
  EmbeddingBlock embedding_;
  double dropout_;
};

MemoryLayerSpec read_memory_layer(const HfConfig& config, const Architecture& model, std::int64_t index) {
  const std::string prefix = fmt::format("transformer.layers.{}.", index);
  const std::int64_t hidden = config.size("hidden_size");
  const double deviation = config.positive("initializer_range", 0.02);
  const double into_residual = deviation / std::sqrt(2.0 * static_cast<double>(model.layers));
  const double eps = config.positive("layer_norm_epsilon", 1e-5);
  const double dropout = config.rate("hidden_dropout", 0.1);
  const double attention_dropout = config.rate("attention_dropout", 0.1);
  const std::int64_t memory_rows = config.integer("mem_length", 0, 256);
  const Shape by_head{model.heads, hidden / model.heads};

  return {.layer = {.hidden = hidden,
                    .attention_norm = {prefix + "input_layernorm", NormKind::layer, eps},
                    .attention = {.heads = model.heads,
                                  .kv_heads = model.heads,
                                  .head_size = by_head[1],
                                  .window = model.max_positions,
                                  .dropout = attention_dropout,
                                  .query = {prefix + "attention.query_key_value", true, deviation},
                                  .output = {prefix + "attention.dense", true, into_residual}},
                    .feed_forward_norm = {prefix + "post_attention_layernorm", NormKind::layer, eps},
                    .feed_forward = {.width = model.feed_forward_width,
                                     .activation = Activation::gelu_tanh,
                                     .activated = {prefix + "mlp.dense_h_to_4h", true, deviation},
                                     .output = {prefix + "mlp.dense_4h_to_h", true, into_residual}},
                    .residual_dropout = dropout},
          .distances = {prefix + "attention.relative", true, deviation},
          .content_bias = {"transformer.r_w_bias", by_head},
          .distance_bias = {"transformer.r_r_bias", by_head},
          .memory_rows = memory_rows};
}

}  // namespace

Architecture read_transformer_xl(const HfConfig& config) {
  const std::int64_t hidden = config.size("hidden_size");
  const std::int64_t heads = config.size("num_attention_heads");
  if (hidden % heads != 0)
    throw config.refuse("num_attention_heads", fmt::format("it must divide hidden_size, {}.", hidden));
  if (hidden % 2 != 0 || hidden > 1 << 20) throw config.refuse("hidden_size", "it must be even, and at most 2^20.");
  Architecture model{.vocabulary = config.size("vocab_size"),
                     .layers = read_layer_count(config),
                     .heads = heads,
                     .kv_heads = heads,
                     .feed_forward_width = config.size("intermediate_size", 4 * hidden),
                     .max_positions = config.size("max_position_embeddings", 512)};
  require_countable(config, model, "hidden_size", hidden / heads);

  std::vector<MemoryLayerSpec> layers;
  layers.reserve(model.layers);
  for (std::int64_t i = 0; i < model.layers; ++i) layers.push_back(read_memory_layer(config, model, i));
  const DecoderLayerSpec& first = layers.front().layer;
  const EmbeddingSpec embedding{
      .words = {"word_embeddings.weight", {model.vocabulary, hidden}, {.deviation = first.attention.query.deviation}},
      .dropout = first.residual_dropout};
  const NormSpec final_norm{"transformer.final_layernorm", NormKind::layer, first.attention_norm.eps};
  model.add_blocks = [=](ModelBuilder& builder) {
    builder.add_block<TwiceDroppedEmbedding>("embedding", embedding);
    const auto sinusoids = std::make_shared<const Sinusoids>(hidden, builder.dropout_rate(embedding.dropout));
    for (std::size_t i = 0; i < layers.size(); ++i)
      builder.add_block<MemoryLayer>(fmt::format("layer {}", i), layers[i], sinusoids);
    builder.add_block<HeadBlock>("head", final_norm, embedding.words);
    // A plan tells units apart by the kinds of their blocks, and must not take this one for a layer's own.
    for (const Stored& bias : {layers[0].content_bias, layers[0].distance_bias})
      builder.split(bias, 0, builder.share(heads));
  };
  return model;
}

}  // namespace keel
