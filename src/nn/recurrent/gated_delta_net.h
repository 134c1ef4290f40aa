#pragma once

#include "kernels/recurrent_kernels.h"
#include "nn/layers.h"
#include "nn/recurrent/head_exchange.h"

namespace keel {

/// A gated delta net, by Qwen3.5's names.
struct GatedDeltaNetSpec {
  std::string prefix;  ///< Of its tensors' names.
  std::int64_t key_heads = 0;
  std::int64_t heads = 0;  ///< Of the values: a multiple of `key_heads`.
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  std::int64_t taps = 0;                     ///< Of the convolution.
  Activation activation = Activation::silu;  ///< After that.
  double eps = 0;
  double deviation = 0;
};

/// Linear attention by the gated delta rule, after a short convolution. Both start anew in each document. Tensor ranks
/// share out the key heads, each with its value heads, and context ranks share those out again.
class GatedDeltaNet : public Branch {
 public:
  GatedDeltaNet(ModelBuilder& builder, const GatedDeltaNetSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const GatedDeltaNetSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  class Recurrence;

  GatedDeltaNetSpec spec_;
  std::int64_t key_heads_;  // of this tensor rank
  /// For each key head: its query, key and value, and the logits of beta and of the decay.
  HeadExchange::Widths widths_;
  MergedLinear inputs_;                       // those sections, and then the output's gate
  std::array<Parameter*, 3> convolutions_{};  // of the first three
  Parameter* log_rate_;
  Parameter* step_bias_;
  ops::NormWeights norm_;
  JoiningLinear output_;
  const GenerationState* recent_;  // the convolution's last inputs
  const GenerationState* state_;
};

}  // namespace keel
