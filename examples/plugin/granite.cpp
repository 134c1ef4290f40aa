// Granite: Llama with multipliers on the embedding, the branches and the logits. That takes a block of its own.
#include <keel/layers.h>

#include "example.h"

namespace {

using namespace keel;

class GraniteLayer final : public Block {
 public:
  GraniteLayer(ModelBuilder& builder, const DecoderLayerSpec& spec, double input_scale, double branch_scale)
      : traits_(traits_of(spec)),
        attention_norm_(declare_norm(builder, spec.attention_norm, spec.hidden)),
        attention_(builder, spec.attention, spec.hidden),
        feed_forward_norm_(declare_norm(builder, spec.feed_forward_norm, spec.hidden)),
        feed_forward_(builder, spec.feed_forward, spec.hidden),
        input_scale_(input_scale),
        branch_scale_(branch_scale) {}

  BlockTraits traits() const override { return traits_; }

  // Autograd works here, so ATen's operations mix freely with keel's.
  Activations forward(const Pass& pass, const Activations& inputs) const override {
    ops::Normalised x = ops::normalise(pass, attention_norm_, inputs.at(hidden_name).mul(input_scale_));
    x = ops::normalise(pass, feed_forward_norm_, x.residual, attention_(pass, x.features).mul(branch_scale_));
    return {{hidden_name, x.residual.add(feed_forward_(pass, x.features), branch_scale_)}};
  }

 private:
  BlockTraits traits_;
  ops::NormWeights attention_norm_;
  SelfAttention attention_;
  ops::NormWeights feed_forward_norm_;
  FeedForward feed_forward_;
  double input_scale_;
  double branch_scale_;
};

DecoderLayerSpec read_granite_layer(const HfConfig& config, const Architecture& model, std::int64_t number) {
  const std::string prefix = fmt::format("model.layers.{}.", number);
  const auto linear = [&](const char* name, const char* bias) {
    return LinearSpec{prefix + name, config.flag(bias, false), config.positive("initializer_range", 0.02)};
  };
  DecoderLayerSpec layer{.hidden = config.size("hidden_size")};
  layer.attention_norm = {prefix + "input_layernorm", NormKind::rms, config.positive("rms_norm_eps", 1e-6)};
  layer.attention = {model.heads, model.kv_heads, layer.hidden / model.heads,
                     config.positive("attention_multiplier", 1)};
  layer.attention.dropout = config.rate("attention_dropout", 0);
  layer.attention.rotary = std::make_shared<Rotary>(config, layer.attention.head_size, model.max_positions);
  layer.attention.query = linear("self_attn.q_proj", "attention_bias");
  layer.attention.key = linear("self_attn.k_proj", "attention_bias");
  layer.attention.value = linear("self_attn.v_proj", "attention_bias");
  layer.attention.output = linear("self_attn.o_proj", "attention_bias");
  layer.feed_forward_norm = {prefix + "post_attention_layernorm", NormKind::rms, layer.attention_norm.eps};
  layer.feed_forward = {model.feed_forward_width, config.activation("hidden_act", "silu")};
  layer.feed_forward.activated = linear("mlp.gate_proj", "mlp_bias");
  layer.feed_forward.multiplier = linear("mlp.up_proj", "mlp_bias");
  layer.feed_forward.output = linear("mlp.down_proj", "mlp_bias");
  return layer;
}

}  // namespace

Architecture example::read_granite(const HfConfig& config) {
  Architecture model{.vocabulary = config.size("vocab_size"),
                     .layers = config.size("num_hidden_layers"),
                     .heads = config.size("num_attention_heads"),
                     .kv_heads = config.size("num_key_value_heads", config.size("num_attention_heads")),
                     .feed_forward_width = config.size("intermediate_size"),
                     .max_positions = config.size("max_position_embeddings")};
  std::vector<DecoderLayerSpec> layers(model.layers);
  for (std::int64_t i = 0; i < model.layers; ++i) layers[i] = read_granite_layer(config, model, i);
  const Initialiser normal{.deviation = layers[0].attention.query.deviation};
  const Stored words{"model.embed_tokens.weight", {model.vocabulary, layers[0].hidden}, normal};
  Stored output_words = words;
  (config.flag("tie_word_embeddings", false) ? model.tied_names[words.name] : output_words.name) = "lm_head.weight";
  const NormSpec final_norm{"model.norm", NormKind::rms, layers[0].attention_norm.eps};
  const double embedding_scale = config.positive("embedding_multiplier", 1);
  const double branch_scale = config.positive("residual_multiplier", 1);
  const double logit_scale = 1 / config.positive("logits_scaling", 1);

  model.add_blocks = [=](ModelBuilder& builder) {
    builder.add_block<EmbeddingBlock>("embedding", EmbeddingSpec{words});
    for (std::size_t i = 0; i < layers.size(); ++i)
      builder.add_block<GraniteLayer>(fmt::format("layer {}", i), layers[i], i == 0 ? embedding_scale : 1,
                                      branch_scale);
    builder.add_block<HeadBlock>("head", final_norm, output_words, logit_scale);
  };
  return model;
}
