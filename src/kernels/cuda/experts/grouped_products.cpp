#include "kernels/cuda/experts/grouped_products.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/empty.h>

namespace keel::cuda {

bool suits_grouping(const Tensor& weights, int architecture) {
  constexpr std::int64_t most_experts = 1023;  // ATen's limit
  constexpr std::int64_t most_weights_of_one = 4 << 20;
  return is_groupable(weights, architecture) && weights.size(0) <= most_experts && weights.size(1) % 8 == 0 &&
         weights.size(1) * weights.size(2) <= most_weights_of_one;
}

bool is_groupable(const Tensor& factor, int architecture) {
  const std::int64_t stride = std::max(factor.stride(-1), factor.stride(-2));
  return (architecture / 10 == 9 || architecture / 10 == 10) && factor.scalar_type() == at::kBFloat16 &&
         factor.numel() > 0 && factor.is_non_overlapping_and_dense() && stride % 8 == 0 && is_aligned(factor);
}

Tensor multiply_groups(const Tensor& a, const Tensor& b, const Tensor& ends) {
  if (!a.is_meta()) return at::_grouped_mm(a, b, ends);
  Tensor result = b.dim() == 3 ? at::empty({a.size(0), b.size(2)}, a.options())
                               : at::empty({ends.size(0), a.size(0), b.size(1)}, a.options());
  // CUTLASS's arguments for each group, and its descriptors for each multiprocessor.
  constexpr std::int64_t workspace_bytes = 256 << 10;
  at::empty({workspace_bytes}, a.options().dtype(at::kByte));
  return result;
}

}  // namespace keel::cuda
