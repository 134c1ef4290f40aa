#pragma once

#include "nn/head/whole_logits.h"
#include "nn/linear/linear.h"

namespace keel::ops {

/// The output projection and the cross-entropy of the labelled rows of x [rows, hidden], a chunk of rows at a
/// time, so that full logits never exist. `layer` has this tensor rank's share of the vocabulary.
///
/// The sum of the losses is added to pass.loss_sum. In training the gradients of pass.loss_scale times that sum are
/// computed at once, and the weight's is added at once; the result is a scalar from which to start the backward
/// pass, with a gradient of 1. If `objective` has a loss, the gradients are that loss's instead.
Tensor cross_entropy_of_projection(const Pass& pass, const Tensor& x, const Linear& layer,
                                   const DeclaredObjective& objective);

}  // namespace keel::ops
