#pragma once

#include "nn/blocks.h"

// Gemma 4 gives each layer a short vector of its own for each token.
namespace keel {

/// Those of all layers side by side, among the blocks' activations.
constexpr const char* per_layer_name = "per-layer inputs";

struct PerLayerSpec {
  std::string prefix;       ///< Of the model's tensors' names.
  EmbeddingSpec embedding;  ///< The model's own.
  std::int64_t layers = 0;
  std::int64_t width = 0;  ///< Of one layer's. With 0 the model has none.
  std::int64_t table_rows = 0;
  double eps = 0;
};

/// Makes them from a table of their own and from the token's embedding, which it passes on.
class PerLayerInputs final : public Block {
 public:
  PerLayerInputs(ModelBuilder& builder, const PerLayerSpec& spec);
  BlockTraits traits() const override;
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  PerLayerSpec spec_;
  Parameter* table_;
  Linear projection_;
  ops::NormWeights norm_;
};

/// One layer's columns of them. `all` is replaced by what the layer passes on, to whose gradient it adds in place.
Tensor take_layer_input(const Pass& pass, Tensor& all, Range columns);

}  // namespace keel
