#pragma once

#include <optional>
#include <string>

#include "model/architecture.h"
#include "model/attention.h"
#include "model/edits/token_rows.h"
#include "model/layers.h"
#include "model/router.h"

// The three blocks of a decoder-only transformer.
namespace keel {

/// The one tensor that these blocks pass on.
constexpr const char* hidden_name = "hidden";

struct EmbeddingSpec {
  Stored words;                     ///< [vocabulary, hidden]
  std::optional<Stored> positions;  ///< [positions, hidden]
  /// As in torch.nn.Embedding, this word's row gets no gradient from being looked up.
  std::optional<std::int64_t> padding_id;
  double dropout = 0;
};

class EmbeddingBlock final : public Block {
 public:
  EmbeddingBlock(ModelBuilder& builder, const EmbeddingSpec& spec);
  BlockTraits traits() const override;
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  TokenRows words_;
  Parameter* positions_;
  std::optional<std::int64_t> padding_id_;
  double dropout_;
};

struct DecoderLayerSpec {
  std::int64_t hidden = 0;
  NormSpec attention_norm;
  AttentionSpec attention;
  NormSpec feed_forward_norm;
  FeedForwardSpec feed_forward;
  double residual_dropout = 0;
  std::optional<RouterSpec> router;  ///< Makes `feed_forward` the form of each expert.
  std::vector<Stored> unused;        ///< Tensors that the model's files must have, though they change no result.
};

/// Those of a layer with these parts.
BlockTraits traits_of(const DecoderLayerSpec& spec);

/// x += attention(norm(x)), then x += feed_forward(norm(x)).
class DecoderLayer final : public Block {
 public:
  DecoderLayer(ModelBuilder& builder, const DecoderLayerSpec& spec);
  BlockTraits traits() const override { return traits_; }
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  BlockTraits traits_;
  ops::NormWeights attention_norm_;
  SelfAttention attention_;
  ops::NormWeights feed_forward_norm_;
  std::function<Tensor(const Pass&, const Features&)> feed_forward_;
  double dropout_;
  std::uint32_t attention_site_;
  std::uint32_t feed_forward_site_;
};

/// The final norm, the output layer and the loss. Giving it the embedding's `words` ties the two.
class HeadBlock final : public Block {
 public:
  HeadBlock(ModelBuilder& builder, const NormSpec& norm, const Stored& words, double logit_scale = 1);
  BlockTraits traits() const override;
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  ops::NormWeights norm_;
  TokenRows words_;
  double logit_scale_;
};

/// Completes `model` as a list of these blocks, whose output layer is "lm_head" or, if `tied`, the embedding.
Architecture as_decoder(Architecture model, const EmbeddingSpec& embedding, const std::vector<DecoderLayerSpec>& layers,
                        const NormSpec& final_norm, bool tied);

}  // namespace keel
