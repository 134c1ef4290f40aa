#include "kernels/cuda/aligned_products.h"

#include "kernels/cuda/gpu.h"

namespace keel::cuda {
namespace {

constexpr std::int64_t aligned_elements = 8;

bool has_aligned_lines(const Tensor& matrix) {
  return is_aligned(matrix) && std::max(matrix.stride(0), matrix.stride(1)) % aligned_elements == 0;
}

bool is_ragged(std::int64_t size) { return size > aligned_elements && size % aligned_elements != 0; }

template <typename Cut>
AlignedSplit cut_at_multiple(std::int64_t size, bool share_the_result, const Cut& cut) {
  const std::int64_t bulk = size - size % aligned_elements;
  return {cut(Range{0, bulk}), cut(Range{bulk, size}), share_the_result};
}

}  // namespace

std::optional<AlignedSplit> split_for_alignment(const Product& product) {
  const Tensor& a = product.a;
  const Tensor& b = product.b;
  const Tensor& out = product.out;
  if (!is_16_bit(a.scalar_type()) || out.numel() == 0) return std::nullopt;
  // Only a dimension along which some operand is contiguous counts.
  const bool by_rows = a.stride(0) == 1 && is_ragged(a.size(0));
  const bool by_columns = is_ragged(b.size(1));
  const bool by_terms = (a.stride(1) == 1 || b.stride(0) == 1) && is_ragged(a.size(1));
  if (!by_rows && !by_columns && !by_terms) return std::nullopt;
  if (!has_aligned_lines(a) || !has_aligned_lines(b) || !has_aligned_lines(out)) return std::nullopt;
  if (by_rows)
    return cut_at_multiple(a.size(0), false,
                           [&](Range rows) { return Product{rows_in(a, rows), b, rows_in(out, rows)}; });
  if (by_columns) {
    return cut_at_multiple(b.size(1), false,
                           [&](Range columns) { return Product{a, columns_in(b, columns), columns_in(out, columns)}; });
  }
  return cut_at_multiple(a.size(1), true,
                         [&](Range terms) { return Product{columns_in(a, terms), rows_in(b, terms), out}; });
}

}  // namespace keel::cuda
