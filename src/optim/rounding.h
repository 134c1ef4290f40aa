#pragma once

#include <string>

#include "kernels/kernels.h"
#include "nn/box.h"

// Stochastic rounding, which keeps on average the changes that are too small for a 16-bit number. Stored runs depend
// on the draws, so they never change.
namespace keel {

/// For one slot of the tensor `name`, in update number `count`.
std::uint64_t rounding_key(std::uint64_t seed, std::int64_t count, const std::string& name, const std::string& slot);

/// Moves each of the fp32 `values`, which are `box` of a tensor, to one of its two neighbours in `dtype`, the nearer
/// being the likelier. A draw depends only on the key and the element's place in the whole tensor.
void round_stochastically(const Tensor& values, const Box& box, at::ScalarType dtype, std::uint64_t key);

}  // namespace keel
