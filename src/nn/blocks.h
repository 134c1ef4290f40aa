#pragma once

#include <optional>
#include <string>

#include "nn/architecture/architecture.h"
#include "nn/decoder_layer.h"
#include "nn/tuning/token_rows.h"

// The two ends of a decoder-only transformer, and the whole.
namespace keel {

struct DeclaredObjective;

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

/// The final norm, the output layer and the loss. Giving it the embedding's `words` ties the two.
class HeadBlock final : public Block {
 public:
  HeadBlock(ModelBuilder& builder, const NormSpec& norm, const Stored& words, double logit_scale = 1);
  BlockTraits traits() const override;
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  ops::NormWeights norm_;
  Linear output_;
  std::shared_ptr<const DeclaredObjective> objective_;
  double logit_scale_;
};

/// Completes `model` as a list of these blocks, whose output layer is "lm_head" or, if `tied`, the embedding.
/// Its `splits` gain those of the layers' branches.
Architecture as_decoder(Architecture model, const EmbeddingSpec& embedding, const std::vector<LayerSpec>& layers,
                        const NormSpec& final_norm, bool tied);
Architecture as_decoder(Architecture model, const EmbeddingSpec& embedding, const std::vector<DecoderLayerSpec>& layers,
                        const NormSpec& final_norm, bool tied);

}  // namespace keel
