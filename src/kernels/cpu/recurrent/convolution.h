#pragma once

#include <span>

#include "base/numbers.h"
#include "kernels/cpu/array.h"
#include "kernels/kernel_types.h"

namespace keel::cpu {

/// A Convolution's arguments.
struct ConvolutionProblem {
  std::span<const Range> documents;
  Activation activation = Activation::silu;
  Index width = 0;
  Index taps = 0;
  StridedArray x;
  Array weight;
};

void convolve(const ConvolutionProblem& problem, const StridedArray& out, Crew crew);
void convolve_backward(const ConvolutionProblem& problem, const StridedArray& gradient, float* weight_gradient,
                       Crew crew);

}  // namespace keel::cpu
