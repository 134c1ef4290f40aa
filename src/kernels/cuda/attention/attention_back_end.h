#pragma once

#include "kernels/cuda/attention/dropout_attention.h"
#include "kernels/cuda/attention/flash_attention.h"
#include "kernels/cuda/parts.h"

namespace keel::cuda {

/// It follows from the shapes and the GPU, and never from timing.
AttentionKernel choose_attention_kernel(const Attention& attention, const QueryKeyValue& inputs, int architecture,
                                        const Parts& dropped);

/// Kernels::attend() and attend_backward() by the kernel that suits them.
class AttentionBackEnd {
 public:
  /// `kernels` turns the gradients back.
  AttentionBackEnd(const Gpu& gpu, const Parts& dropped, const Kernels& kernels)
      : gpu_(gpu), dropped_(dropped), kernels_(kernels), flash_(gpu, kernels), dropout_(gpu) {}

  void forward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum);
  void backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum,
                const Tensor& out_gradient, const QueryKeyValue& gradients);

 private:
  AttentionKernel choose(const Attention& attention, const QueryKeyValue& inputs,
                         std::initializer_list<Tensor> others) const;

  const Gpu& gpu_;
  const Parts& dropped_;
  const Kernels& kernels_;
  FlashAttention flash_;
  DropoutAttention dropout_;
};

}  // namespace keel::cuda
