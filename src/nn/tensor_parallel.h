#pragma once

#include "nn/ops.h"

namespace keel::ops {

/// The two passes of gather_context(), for an Operation that has them inside. `own` may be strided.
Tensor keys_of_context(const Pass& pass, const Tensor& own);
Tensor own_gradient_of_context(const Pass& pass, const Tensor& gradient);

}  // namespace keel::ops
