#pragma once

#include <array>

#include "nn/parameter.h"
#include "nn/pass.h"

// Differentiable operations on [rows, width] tensors. Gradients of parameters go straight to Parameter::gradient.
namespace keel::ops {

/// The parameter as a tensor for ordinary ATen operations, so that a new layer needs no backward of its own.
Tensor tracked(Parameter& parameter);

Tensor add(const Pass& pass, const Tensor& a, const Tensor& b);
Tensor scale(const Pass& pass, double factor, const Tensor& x);
/// x twice, for two uses. Unlike autograd's, the sum of their gradients takes the same memory in every micro-batch.
std::array<Features, 2> fork(const Pass& pass, const Features& x);
/// Its first `width` columns, and the others.
std::array<Tensor, 2> split_columns(const Pass& pass, const Tensor& x, std::int64_t width);
/// Each row of x times the sigmoid of its one number in `logits`.
Tensor gate_rows(const Pass& pass, const Tensor& x, const Tensor& logits);

Tensor add_bias(const Pass& pass, const Tensor& x, Parameter& bias);

struct NormWeights {
  NormKind kind = NormKind::rms;
  double eps = 0;
  Parameter* weight = nullptr;  ///< If it is narrower than the input, each run of its width is normalised alone.
  Parameter* bias = nullptr;    ///< optional
  float weight_offset = 0;
  std::int64_t plain_width = 0;  ///< Of a norm that has no `weight`.

  std::int64_t width() const { return weight != nullptr ? weight->value.numel() : plain_width; }
  /// For the kernels.
  Norm values(const Pass& pass) const;
  NormGradients gradients(const Tensor& input) const {
    return {input, weight != nullptr ? weight->gradient : Tensor(), bias != nullptr ? bias->gradient : Tensor()};
  }
};

struct Normalised {
  Tensor residual;  ///< x + branch. Use it in place of x, so that its gradient is summed inside the kernel.
  Features features;
};

Normalised normalise(const Pass& pass, const NormWeights& weights, const Tensor& x, const Tensor& branch = {});

/// activation(x), times the optional `up`.
Features activate(const Pass& pass, Activation activation, const Tensor& x, const Tensor& up = {});

/// activation(gate) * up, where each row of `gate_up` is the two side by side. The backward pass overwrites that with
/// its gradient, so nothing else may use it.
Features activate_gated(const Pass& pass, Activation activation, const Tensor& gate_up);

/// On the rows between layers. It does nothing outside training.
Tensor dropout(const Pass& pass, double rate, std::uint32_t site, const Tensor& x);

/// The table's rows for `ids`, which count from the whole table's first. Ids outside this rank's box give zeros.
/// The row `untrained_id`, if any, gets no gradient from here.
Tensor look_up(const Pass& pass, Parameter& table, const Tensor& ids, std::optional<std::int64_t> untrained_id = {});

// Between layers, tensor ranks hold the same rows or, under sequence parallelism, a share of them each. Inside a
// layer they hold all rows and a share of the width. These operations cross that border.

/// Gives every tensor rank all rows; their gradients are summed.
Features enter_split(const Pass& pass, const Features& x);

/// Sums the tensor ranks' partial results, which it may overwrite.
Tensor leave_split(const Pass& pass, const Tensor& partial);

/// The keys or values of the whole micro-batch, in order, from those of each context rank. Only this rank's are
/// saved; the backward pass gathers them again.
Features gather_context(const Pass& pass, const Tensor& own);

}  // namespace keel::ops
