#pragma once

#include "kernels/kernels.h"

namespace keel {

/// How rows fall into documents, none of which sees another.
struct Documents {
  std::vector<Range> runs;  ///< They cover the rows, in order.
  /// [rows] int64: how many tokens of each row's document come before it. The first rows may go on with a document.
  Tensor places;
  std::int64_t capacity = 0;  ///< The most rows in any micro-batch. Workspaces are made for so many.
};

/// activation(a causal convolution of each column). It sees zeros before a run's first row.
struct Convolution {
  Documents documents;
  Activation activation = Activation::silu;
  Tensor x;       ///< [rows, width], strided
  Tensor weight;  ///< [width, taps]. The last tap is for the row itself.
};

/// Value head h reads key head h / (heads / key_heads).
struct DeltaInputs {
  Tensor query;      ///< [rows, key_heads, key_size], strided
  Tensor key;        ///< Likewise.
  Tensor value;      ///< [rows, heads, value_size], strided
  Tensor log_decay;  ///< [rows, heads] fp32, at most 0
  Tensor beta;       ///< [rows, heads] fp32, from 0 to 1
};

/// The gated delta rule. Each query and key is first divided by its length, and the query by sqrt(key_size) too. Then,
/// row by row and from a state S of zeros in each document:
///   S = exp(log_decay) S;  S += beta key (value - S^T key)^T;  out = S^T query
struct DeltaRule {
  static constexpr float eps = 1e-6F;  ///< Added to a squared length.

  Documents documents;
  DeltaInputs inputs;
  /// Optional, [heads, key_size, value_size] fp32, if there is one run. It is read unless the document starts here, and
  /// gets the last state.
  Tensor state;
  bool goes_on = false;  ///< The document started before the first row.
};

/// The operations of recurrent layers, under the rules of Kernels. This class is their portable version, which batches
/// all chunks and heads, and starts one product a chunk for the recurrence itself.
class RecurrentKernels {
 public:
  virtual ~RecurrentKernels() = default;

  /// `out` is strided.
  virtual void convolve(const Convolution& convolution, const Tensor& out) const;
  /// Replaces the result's strided `gradient` by x's, and adds to the optional fp32 `weight_gradient`.
  virtual void convolve_backward(const Convolution& convolution, const Tensor& gradient,
                                 const Tensor& weight_gradient) const;

  /// `out` is shaped like the value.
  virtual void delta_rule(const DeltaRule& rule, const Tensor& out) const;
  /// Overwrites all of `gradients`. It computes the states again, and takes none from outside.
  virtual void delta_rule_backward(const DeltaRule& rule, const Tensor& out_gradient,
                                   const DeltaInputs& gradients) const;
};

}  // namespace keel
