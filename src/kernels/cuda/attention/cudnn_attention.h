#pragma once

#include "kernels/cuda/gpu.h"

// cuDNN's attention uses instructions that Hopper added, and FlashAttention-2 does not. ATen has cuDNN compile a kernel
// for each shape, so it gets only samples of one round length, of which a run has few.
namespace keel::cuda {

constexpr std::int64_t cudnn_length_multiple = 512;

/// Whether it is the faster way for what suits flash attention.
bool suits_cudnn_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture);

void attend_by_cudnn(const Gpu& gpu, const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                     const Tensor& log_sum);
/// Returns the gradients.
QueryKeyValue attend_backward_by_cudnn(const Gpu& gpu, const Attention& attention, const QueryKeyValue& inputs,
                                       const Tensor& out, const Tensor& log_sum, const Tensor& out_gradient);

}  // namespace keel::cuda
