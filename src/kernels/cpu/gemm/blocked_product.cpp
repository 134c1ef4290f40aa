#include "kernels/cpu/gemm/blocked_product.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

namespace keel::cpu {

Index BlockedProduct::level_2_cache_bytes() {
  static const Index bytes = [] {
    Index reported = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return std::clamp<Index>(reported, 512 << 10, 2048 << 10);
  }();
  return bytes;
}

void BlockedProduct::list_patches(Index threads, std::vector<Patch>& patches) const {
  const auto [tile_rows, tile_columns] = std::pair(blocks_.tile_rows, blocks_.tile_columns);
  const Index least_column_parts = divide_up(gemm_.columns, blocks_.columns);
  const Index least_row_parts = stages_sums() ? divide_up(gemm_.rows, most_staged_rows) : 1;
  const Index most_column_parts = std::min(divide_up(gemm_.columns, tile_columns), least_column_parts + threads - 1);
  const Index most_row_parts = std::min(divide_up(gemm_.rows, tile_rows), least_row_parts + threads - 1);
  Index best = std::numeric_limits<Index>::max();
  Index down = 1;
  Index across = 1;
  for (Index column_parts = least_column_parts; column_parts <= most_column_parts; ++column_parts) {
    const Index columns = largest_part(gemm_.columns, tile_columns, column_parts);
    for (Index row_parts = least_row_parts; row_parts <= most_row_parts; ++row_parts) {
      const Index rows = largest_part(gemm_.rows, tile_rows, row_parts);
      const Index cost = divide_up(row_parts * column_parts, threads) *
                         (rows * columns + rows * blocks_.row_cost + columns * blocks_.column_cost);
      if (cost >= best) continue;
      best = cost;
      down = row_parts;
      across = column_parts;
    }
  }
  for (Index index = 0; index < down * across; ++index) {
    patches.push_back({this, even_part(gemm_.rows, tile_rows, index / across, down),
                       even_part(gemm_.columns, tile_columns, index % across, across)});
  }
}

Lookahead BlockedProduct::ahead(const Factor& factor, Range lines, Index part) const {
  if (part == parts()) return {};
  const Range depth = depth_of(part);
  const Array first = factor.at(lines.begin, depth.begin);
  return factor.lines_are_contiguous ? Lookahead(first, factor.stride, lines.size(), depth.size())
                                     : Lookahead(first, factor.stride, depth.size(), lines.size());
}

}  // namespace keel::cpu
