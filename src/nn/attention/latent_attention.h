#pragma once

#include "kernels/autograd.h"
#include "nn/attention/attention_heads.h"

namespace keel {

/// Multi-head latent attention (MLA), by DeepSeek's names.
struct LatentAttentionSpec {
  std::string prefix;  ///< Of its tensors' names.
  std::int64_t heads = 0;
  std::int64_t query_rank = 0;  ///< With 0, the queries come straight from the input.
  std::int64_t kv_rank = 0;
  std::int64_t plain_size = 0;   ///< Of the part of a query or a key that is not turned.
  std::int64_t rotary_size = 0;  ///< All heads share this part of their keys.
  std::int64_t value_size = 0;
  bool pairs_neighbours = true;  ///< RoPE turns (0, 1), (2, 3) and so on, instead of pairing the two halves.
  bool bias = false;
  double scale = 0;
  double dropout = 0;
  double deviation = 0;
  double eps = 0;
  std::shared_ptr<const Rotary> rotary;  ///< Of heads of `rotary_size`.
};

/// The low-rank projections are applied between layers, so tensor ranks exchange only their narrow results.
class LatentAttention : public Branch {
 public:
  LatentAttention(ModelBuilder& builder, const LatentAttentionSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const LatentAttentionSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  /// From the projections' results to the heads'. `key_value` has each head's plain key and then its value.
  Tensor attend(const Pass& pass, const Tensor& query, const Tensor& key_value, const Tensor& shared_key) const;
  Tensors pass_back(const Pass& pass, AttentionWork& work, const Tensor& gradient) const;
  /// Turns `from` [rows, heads, rotary_size] into a new tensor, in which the pairs are halves.
  Tensor turned(const Pass& pass, const Tensor& from) const;
  /// The reverse, for its gradient.
  void turn_back(const Pass& pass, const Tensor& gradient, const Tensor& into) const;
  /// Those columns of each head of x.
  Tensor of_heads(const Tensor& x, Range columns) const;
  /// Zeros fill each head up to the size that attention takes.
  Tensor new_heads(const Pass& pass) const;

  LatentAttentionSpec spec_;
  std::int64_t own_heads_;
  Range plain_;  // in a query or a key
  Range turned_;
  Range value_;                    // in a value
  std::vector<Linear> narrowing_;  // of the keys and values, and of any queries
  std::optional<ops::NormWeights> query_norm_;
  Linear query_;
  ops::NormWeights kv_norm_;
  Linear key_value_;
  JoiningLinear output_;
  AttentionHeads heads_;
  KvCache cache_;
};

}  // namespace keel
