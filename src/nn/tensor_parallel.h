#pragma once

#include "nn/pass.h"

// Between layers, tensor ranks hold the same rows or, under sequence parallelism, a share of them each. Inside a
// layer they hold all rows and a share of the width. These operations cross that border.
namespace keel::ops {

/// Gives every tensor rank all rows; their gradients are summed.
Features enter_split(const Pass& pass, const Features& x);

/// Sums the tensor ranks' partial results, which it may overwrite.
Tensor leave_split(const Pass& pass, const Tensor& partial);

/// The keys or values of the whole micro-batch, in order, from those of each context rank. Only this rank's are
/// saved; the backward pass gathers them again.
Features gather_context(const Pass& pass, const Tensor& own);

/// Its two passes, for an Operation that has them inside. `own` may be strided.
Tensor keys_of_context(const Pass& pass, const Tensor& own);
Tensor own_gradient_of_context(const Pass& pass, const Tensor& gradient);

}  // namespace keel::ops
