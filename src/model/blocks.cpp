#include "model/blocks.h"

#include <cmath>

#include "model/experts.h"
#include "model/output_layer.h"
#include "model/tensor_parallel.h"

namespace keel {
namespace {

TokenRows declare_words(ModelBuilder& builder, const Stored& words) {
  return {builder, words, *builder.split(words, 0, builder.share(words.shape[0]))};
}

std::function<Tensor(const Pass&, const Features&)> make_feed_forward(ModelBuilder& builder,
                                                                      const DecoderLayerSpec& spec) {
  builder.within({.is_unused = true}, [&] {
    for (const Stored& stored : spec.unused) builder.replicated(stored);
  });
  if (spec.router) return MixtureOfExperts(builder, *spec.router, spec.feed_forward, spec.hidden);
  return FeedForward(builder, spec.feed_forward, spec.hidden);
}

}  // namespace

EmbeddingBlock::EmbeddingBlock(ModelBuilder& builder, const EmbeddingSpec& spec)
    : words_(declare_words(builder, spec.words)),
      positions_(spec.positions ? builder.replicated(*spec.positions) : nullptr),
      padding_id_(spec.padding_id),
      dropout_(builder.dropout_rate(spec.dropout)) {}

BlockTraits EmbeddingBlock::traits() const {
  return {.outputs = {{hidden_name, words_.table().spec.shape[1]}}, .backward_reads_weights = false};
}

Activations EmbeddingBlock::forward(const Pass& pass, const Activations& /*inputs*/) const {
  Tensor x = ops::leave_split(pass, words_.look_up(pass, pass.batch.tokens, padding_id_));
  if (positions_ != nullptr) {
    const Range rows = pass.residual_rows();
    x = ops::add(pass, x, ops::look_up(pass, *positions_, rows_in(pass.batch.positions, rows)));
  }
  return {{hidden_name, ops::dropout(pass, dropout_, dropout_site(words_.table().spec.name), x)}};
}

BlockTraits traits_of(const DecoderLayerSpec& spec) {
  const AttentionSpec& attention = spec.attention;
  const std::int64_t widths =
      2 * (attention.heads + attention.kv_heads) * attention.head_size +
      (spec.feed_forward.multiplier ? 3 : 2) * spec.feed_forward.width * (spec.router ? spec.router->top : 1);
  return {.outputs = {{hidden_name, spec.hidden}},
          .cost = static_cast<double>(spec.hidden) * static_cast<double>(widths),
          .cost_per_key = 2 * static_cast<double>(attention.heads * attention.head_size),
          .window = attention.window,
          .is_layer = true};
}

DecoderLayer::DecoderLayer(ModelBuilder& builder, const DecoderLayerSpec& spec)
    : traits_(traits_of(spec)),
      attention_norm_(declare_norm(builder, spec.attention_norm, spec.hidden)),
      attention_(builder, spec.attention, spec.hidden),
      feed_forward_norm_(declare_norm(builder, spec.feed_forward_norm, spec.hidden)),
      feed_forward_(make_feed_forward(builder, spec)),
      dropout_(builder.dropout_rate(spec.residual_dropout)),
      attention_site_(dropout_site(spec.attention.output.name)),
      feed_forward_site_(dropout_site(spec.feed_forward.output.name)) {}

Activations DecoderLayer::forward(const Pass& pass, const Activations& inputs) const {
  ops::Normalised x = ops::normalise(pass, attention_norm_, inputs.at(hidden_name));
  x = ops::normalise(pass, feed_forward_norm_, x.residual,
                     ops::dropout(pass, dropout_, attention_site_, attention_(pass, x.features)));
  const Tensor branch = ops::dropout(pass, dropout_, feed_forward_site_, feed_forward_(pass, x.features));
  return {{hidden_name, ops::add(pass, x.residual, branch)}};
}

HeadBlock::HeadBlock(ModelBuilder& builder, const NormSpec& norm, const Stored& words, double logit_scale)
    : norm_(declare_norm(builder, norm, words.shape[1])),
      words_(declare_words(builder, words)),
      logit_scale_(logit_scale) {
  builder.linear(&words_.table(), {"lm_head",
                                   {words.name},
                                   words.shape[1],
                                   words.shape[0],
                                   {},
                                   builder.share(words.shape[0]),
                                   /*is_usual_target=*/false});
}

BlockTraits HeadBlock::traits() const {
  return {.cost = static_cast<double>(volume(whole_box(words_.table().spec.shape))), .forward_writes_gradients = true};
}

Activations HeadBlock::forward(const Pass& pass, const Activations& inputs) const {
  Tensor x = ops::enter_split(pass, ops::normalise(pass, norm_, inputs.at(hidden_name)).features).tensor;
  if (logit_scale_ != 1) x = x.mul(logit_scale_);
  if (pass.purpose != Purpose::generate) return {{"loss", ops::cross_entropy_of_projection(pass, x, words_)}};
  const Tensor last = x.narrow(0, -1, 1);
  const Tensor logits = ops::project(pass, last, {{&words_.table()}})[0];
  words_.project(pass, last, logits, words_.new_scratch(pass, 1));
  return {{"logits", logits}};
}

Architecture as_decoder(Architecture model, const EmbeddingSpec& embedding, const std::vector<DecoderLayerSpec>& layers,
                        const NormSpec& final_norm, bool tied) {
  Stored output_words = embedding.words;
  output_words.initialiser.zero_row.reset();
  (tied ? model.tied_names[embedding.words.name] : output_words.name) = "lm_head.weight";
  model.add_blocks = [=](ModelBuilder& builder) {
    builder.add_block<EmbeddingBlock>("embedding", embedding);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      DecoderLayerSpec layer = layers[i];
      if (builder.settings().scale_residual_init) {
        const double deviation =
            embedding.words.initialiser.deviation / std::sqrt(2.0 * static_cast<double>(layers.size()));
        layer.attention.output.deviation = layer.feed_forward.output.deviation = deviation;
      }
      builder.add_block<DecoderLayer>(fmt::format("layer {}", i), layer);
    }
    builder.add_block<HeadBlock>("head", final_norm, output_words);
  };
  return model;
}

}  // namespace keel
