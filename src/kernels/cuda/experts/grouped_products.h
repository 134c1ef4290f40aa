#pragma once

#include "kernels/cuda/gpu.h"

// ATen's grouped product is one launch for all of a rank's experts, and reads the ends of their rows on the GPU.
namespace keel::cuda {

/// Whether it is the better way for these weights [experts, out, in]. Larger experts fill a GPU alone, and cuBLAS adds
/// their gradients to the fp32 sums without a copy.
bool suits_grouping(const Tensor& weights, int architecture);

/// Whether ATen has a kernel for this factor. Otherwise it reads the ends back from the GPU and loops, or refuses.
bool is_groupable(const Tensor& factor, int architecture);

/// ExpertKernels::grouped_product(), of such factors.
Tensor multiply_groups(const Tensor& a, const Tensor& b, const Tensor& ends);

}  // namespace keel::cuda
