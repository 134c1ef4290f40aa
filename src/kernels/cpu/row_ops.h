#pragma once

#include <cstdint>

#include "kernels/cpu/array.h"
#include "kernels/dropout_mask.h"
#include "kernels/kernel_types.h"

namespace keel::cpu {

/// A dropout rate in the form that vector code uses.
struct DropoutRule {
  explicit DropoutRule(double rate)
      : threshold(dropout_mask::threshold(rate)), kept(static_cast<float>(1 / (1 - rate))) {}

  std::uint32_t threshold;
  float kept;
};

struct NormRow {
  NormKind kind;
  Index width;
  const float* input;
  const float* weight;
  float* statistics;  ///< The mean and 1 / deviation.
  float weight_offset = 0;
};

struct NormRowGradients {
  const float* out;
  const float* residual;  ///< Optional.
  float* input;
  float* weight_sums;  ///< Added to, like `bias_sums`.
  float* bias_sums;
};

/// Single-threaded work on `count` consecutive numbers. Each does what its namesake in Kernels does, with null for
/// an absent tensor, and a result may overwrite an input.
struct RowOps {
  /// From any storage, fp32 included.
  void (*widen)(Array from, float* to, Index count);
  /// To any storage, rounding to the nearest.
  void (*narrow)(const float* from, Array to, Index count);
  /// Puts each two rows of 16-bit [rows, width] into the halves of a row of floats. An odd one out gets zeros.
  void (*pair)(Array from, Index stride, Index rows, Index width, Rows to);
  void (*add)(const float* a, const float* b, float* out, Index count);
  void (*scale)(const float* x, float factor, float* out, Index count);
  /// sum += a * b
  void (*multiply_add)(const float* a, const float* b, float* sum, Index count);
  /// sum += factor * x
  void (*add_scaled)(const float* x, float factor, float* sum, Index count);
  float (*dot)(const float* a, const float* b, Index count);
  double (*sum_of_squares)(const float* x, Index count);
  void (*norm)(const NormRow& row, float eps, const float* bias, float* out);
  void (*norm_backward)(const NormRow& row, const NormRowGradients& gradients);
  /// On one head.
  void (*rotary)(const float* x, const float* angles, bool inverse, float* out, Index count);
  void (*activate)(Activation activation, const float* x, const float* up, float* out, Index count);
  /// The optional `out` gets what `activate` gives.
  void (*activate_backward)(Activation activation, const float* x, const float* up, const float* out_gradient,
                            float* x_gradient, float* up_gradient, float* out, Index count);
  void (*dropout)(DropoutRule rule, std::uint32_t seed, const float* x, float* out, Index count);
  void (*adamw)(const AdamWStep& step, float* master, float* gradient, float* mean, float* variance, Index count);
  void (*sgd)(const SgdStep& step, float* master, float* gradient, float* velocity, Index count);
};

/// For the best instruction set of this processor.
const RowOps& row_ops();

}  // namespace keel::cpu
