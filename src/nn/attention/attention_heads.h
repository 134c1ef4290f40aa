#pragma once

#include "nn/attention/attention_work.h"
#include "nn/layers.h"

namespace keel {

/// What all kinds of attention share, from prepared queries, keys and values to the heads' results. All are
/// [rows, this rank's heads * head_size].
class AttentionHeads {
 public:
  /// Of the spec's projections it uses only the query's name and deviation.
  AttentionHeads(ModelBuilder& builder, const AttentionSpec& spec);

  std::int64_t head_size() const { return head_size_; }
  /// For use inside an Operation. With `angles`, the backward pass turns the query's and the key's gradients back.
  std::shared_ptr<AttentionWork> begin(const Pass& pass, const Tensor& key, const Tensor& value,
                                       const Tensor& angles = {}) const;
  /// All of it, as one operation.
  Tensor operator()(const Pass& pass, const Tensor& query, const Tensor& key, const Tensor& value) const;

 private:
  std::int64_t head_size_;
  Attention settings_;
  Parameter* sinks_;  // optional
};

}  // namespace keel
