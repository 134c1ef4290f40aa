#pragma once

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

/// When generating: appends the new rows to the cached ones and returns them all.
Tensor extend_cache(const Pass& pass, Tensor& cached, const Tensor& fresh);

/// Self-attention within each document. A tensor rank computes a share of the heads.
class SelfAttention : public Branch {
 public:
  SelfAttention(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const AttentionSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  Tensor prepare(const Pass& pass, Tensor x, const std::optional<ops::NormWeights>& norm) const;
  Tensor attend(const Pass& pass, const Tensor& query, const Features& key, const Features& value) const;

  std::int64_t head_size_;
  Attention settings_;
  std::shared_ptr<const Rotary> rotary_;
  MergedLinear inputs_;
  std::optional<ops::NormWeights> query_norm_;
  std::optional<ops::NormWeights> key_norm_;
  JoiningLinear output_;
};

}  // namespace keel
