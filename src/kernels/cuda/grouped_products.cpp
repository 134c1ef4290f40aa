#include "kernels/cuda/grouped_products.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/stack.h>

namespace keel::cuda {
namespace {

constexpr std::size_t fewest_in_group = 4;
constexpr std::size_t most_in_group = 1023;  // ATen's limit
constexpr std::size_t most_weight_bytes = std::size_t{8} << 20;
/// About as long, on an H100, as it takes to start a product.
constexpr std::int64_t most_multiplications = std::int64_t{1} << 31;

bool follows(const Tensor& earlier, const Tensor& later) {
  return later.is_alias_of(earlier) && later.storage_offset() == earlier.storage_offset() + earlier.numel();
}

bool continues(const Product& earlier, const Product& later) {
  return follows(earlier.a, later.a) && follows(earlier.out, later.out) && later.b.sizes() == earlier.b.sizes() &&
         later.b.strides() == earlier.b.strides();
}

/// `first` with the rows that follow it.
Tensor extended(const Tensor& first, std::int64_t rows) {
  return first.as_strided({rows, first.size(1)}, {first.size(1), 1});
}

}  // namespace

bool suits_grouping(const Product& product, int architecture) {
  const auto& [a, b, out] = product;
  // Otherwise ATen reads the offsets back from the GPU and loops, or refuses.
  const bool has_kernel = (architecture / 10 == 9 || architecture / 10 == 10) && a.scalar_type() == at::kBFloat16 &&
                          out.scalar_type() == at::kBFloat16;
  return has_kernel && b.numel() > 0 && b.size(0) % 8 == 0 && b.size(1) % 8 == 0 && b.nbytes() <= most_weight_bytes &&
         b.is_non_overlapping_and_dense() && a.is_contiguous() && is_aligned(a) && out.is_contiguous();
}

std::size_t size_of_group(std::span<const Product> products, int architecture) {
  std::size_t count = 0;
  for (std::int64_t bytes = 0; count < std::min(products.size(), most_in_group); ++count) {
    const Product& product = products[count];
    const std::int64_t rows = product.a.size(0);
    bytes += static_cast<std::int64_t>(product.b.nbytes() + product.out.nbytes());
    const bool joins = suits_grouping(product, architecture) && rows > 0 &&
                       rows * product.b.numel() <= most_multiplications && bytes <= group_workspace_bytes &&
                       (count == 0 || continues(products[count - 1], product));
    if (!joins) break;
  }
  return count < fewest_in_group ? 0 : count;
}

void multiply_group(const Gpu& gpu, std::span<const Product> group, bool accumulate) {
  // The weights are copied as they lie, which is far quicker than transposing them.
  const bool is_transposed = !group[0].b.is_contiguous();
  std::vector<Tensor> weights;
  std::vector<std::int32_t> ends;
  std::int64_t rows = 0;
  for (const auto& [a, b, out] : group) {
    weights.push_back(is_transposed ? b.t() : b);
    ends.push_back(static_cast<std::int32_t>(rows += a.size(0)));
  }
  const Tensor stacked = at::stack(weights);
  const Tensor result =
      at::_grouped_mm(extended(group[0].a, rows), is_transposed ? stacked.transpose(1, 2) : stacked, gpu.upload(ends));
  const Tensor all = extended(group[0].out, rows);
  accumulate ? all.add_(result) : all.copy_(result);
}

}  // namespace keel::cuda
