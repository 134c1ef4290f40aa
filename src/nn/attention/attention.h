#pragma once

#include <array>
#include <memory>
#include <optional>

#include "nn/layers.h"

namespace keel {

class Rotary;

struct AttentionSpec {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  double scale = 0;
  std::int64_t window = 0;  ///< 0 for none
  double dropout = 0;
  std::shared_ptr<const Rotary> rotary;  ///< optional
  LinearSpec query;
  LinearSpec key;
  LinearSpec value;
  LinearSpec output;
  /// RMS norms on each head, before the rotation.
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
  bool causal = true;
};

/// The keys and the values of the tokens so far, for this rank's heads.
class KvCache {
 public:
  KvCache(ModelBuilder& builder, std::int64_t kv_heads, std::int64_t head_size);
  /// When generating, it stores the new rows and puts all in their place. Otherwise it does nothing.
  void extend(const Pass& pass, Tensor& key, Tensor& value) const;

 private:
  const GenerationState* keys_;
  const GenerationState* values_;
};

/// Self-attention within each document. A tensor rank computes a share of the heads.
class SelfAttention : public Branch {
 public:
  SelfAttention(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const AttentionSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  /// The queries or the keys as attention takes them, and what their backward pass needs.
  struct Prepared {
    Tensor values;
    Tensor norm_input;
    Tensor norm_statistics;
  };

  /// Applies the norm and the rotation. With no norm, that overwrites x.
  Prepared prepare(const Pass& pass, const Tensor& x, const std::optional<ops::NormWeights>& norm) const;
  /// Replaces the gradient of the values by that of x.
  void pass_back(const Pass& pass, const Prepared& prepared, const std::optional<ops::NormWeights>& norm,
                 const Tensor& gradient) const;
  /// `projected` has the queries, keys and values side by side. They are used where they lie, and may be overwritten.
  Tensor attend(const Pass& pass, const Tensor& projected) const;
  /// Views of the three in such a tensor.
  std::array<Tensor, 3> parts_of(const Tensor& projected) const;

  std::int64_t head_size_;
  Attention settings_;
  std::shared_ptr<const Rotary> rotary_;
  MergedLinear inputs_;
  std::optional<ops::NormWeights> query_norm_;
  std::optional<ops::NormWeights> key_norm_;
  JoiningLinear output_;
  std::optional<KvCache> cache_;  // if it is causal
};

}  // namespace keel
