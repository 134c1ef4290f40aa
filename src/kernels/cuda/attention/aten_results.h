#pragma once

#include <functional>

#include "kernels/cuda/gpu.h"

// ATen's attention allocates its own results. These bring them to the caller's tensors with as few passes as can be.
namespace keel::cuda {

/// Lets `out` take over the memory of what `make` returns, which has as many elements, if `out` is the whole of its
/// own. That is freed first, so the result can lie where the plan expects it. Otherwise the result is copied.
void adopt_or_copy(const Tensor& out, const std::function<Tensor()>& make);

/// Copies the gradients of those queries and keys, and in the same pass turns them back by the optional `angles`.
void place_gradients(const Kernels& kernels, const Tensor& angles, const QueryKeyValue& found, const QueryKeyValue& to);

}  // namespace keel::cuda
