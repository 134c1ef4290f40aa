#pragma once

#include <vector>

#include "kernels/cuda/gpu.h"

namespace keel::cuda {

/// Whether keel's own fused attention can do it, if the results are aligned too.
bool suits_dropout_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture);

/// Kernels::attend() and attend_backward() by device/attention.h. They write their results in place.
class DropoutAttention {
 public:
  explicit DropoutAttention(const Gpu& gpu) : gpu_(gpu) {}

  void forward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum);
  void backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum,
                const Tensor& out_gradient, const QueryKeyValue& gradients);

  /// The kernels' lists, one after the other.
  struct Tiling {
    std::vector<AttentionSegment> segments;
    std::int64_t keys = 0;
    std::int64_t sequences = 0;
    std::int64_t query_tiles = 0;
    std::int64_t key_tiles = 0;  ///< Without the one that ends the last.
    Tensor numbers;
  };

 private:
  Tiling tiling_for(const Attention& attention, const QueryKeyValue& inputs);

  const Gpu& gpu_;
  Tiling last_;  // All layers of a micro-batch have the same segments.
};

}  // namespace keel::cuda
