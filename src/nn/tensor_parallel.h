#pragma once

#include "nn/ops.h"

namespace keel::ops {

/// A tensor that a collective is filling. If the pass overlaps nothing, it is filled at once.
class Arriving {
 public:
  Arriving(const Pass& pass, Tensor tensor, Pending pending)
      : tensor_(std::move(tensor)), pending_(std::move(pending)) {
    if (!pass.overlap.is_on) pending_.wait();
  }

  Tensor take() {
    pending_.wait();
    return std::move(tensor_);
  }

 private:
  Tensor tensor_;
  Pending pending_;
};

// The steps of gather_context(), for an Operation that has them inside.

/// All context ranks' rows, one rank's after another's. `own` may be strided.
Arriving gather_by_rank(const Pass& pass, const Tensor& own);
Tensor in_key_order(const Pass& pass, const Tensor& by_rank);
/// This rank's rows of the sum of the ranks' gradients, which are in key order.
Arriving reduce_over_context(const Pass& pass, const Tensor& gradient);

}  // namespace keel::ops
