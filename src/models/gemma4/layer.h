#pragma once

#include "models/gemma4/sharing_attention.h"
#include "nn/blocks.h"

namespace keel {

struct Gemma4LayerSpec {
  std::string prefix;      ///< Of its tensors' names.
  DecoderLayerSpec plain;  ///< Its sizes, its MLP and its first norm.
  SharingAttentionSpec attention;
  std::optional<RouterSpec> router;  ///< With it, experts run beside the MLP.
  FeedForwardSpec expert;
  Range per_layer_columns;  ///< Its own of the per-layer inputs, if there are any.

  std::vector<BranchTraits> branch_traits() const;
};

class Gemma4Layer final : public Block {
 public:
  /// The layer of that number. It passes on what later ones need.
  Gemma4Layer(ModelBuilder& builder, const std::vector<Gemma4LayerSpec>& layers, std::size_t number);
  BlockTraits traits() const override { return traits_; }
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  struct Experts {
    MixtureOfExperts mixture;
    ops::NormWeights router_norm;
    ops::NormWeights norm_before;
    ops::NormWeights norm_after;
    ops::NormWeights mlp_norm_after;
  };
  struct PerLayer {
    Range columns;
    Activation activation;
    Linear gate;
    Linear output;
    ops::NormWeights norm;
  };

  Gemma4Layer(ModelBuilder& builder, const Gemma4LayerSpec& spec);

  /// The MLP's and any experts' result, before their common norm. It takes the residual through the experts' norms.
  Tensor feed_forward(const Pass& pass, ops::Normalised& x) const;
  Tensor add_per_layer_input(const Pass& pass, const Tensor& residual, Tensor& all) const;
  Tensor times_scalar(const Pass& pass, const Tensor& x) const;

  BlockTraits traits_;
  ops::NormWeights attention_norm_;
  SharingAttention attention_;
  ops::NormWeights after_attention_;
  ops::NormWeights mlp_norm_;
  FeedForward mlp_;
  ops::NormWeights after_mlp_;
  std::optional<Experts> experts_;
  std::optional<PerLayer> per_layer_;
  const Parameter* scalar_;
};

}  // namespace keel
