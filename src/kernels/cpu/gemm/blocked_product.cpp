#include "kernels/cpu/gemm/blocked_product.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "kernels/cpu/gemm/stage.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// A 16-bit result is summed in fp32 scratch memory, which this bounds.
constexpr Index most_staged_rows = 768;
/// The 16-bit lines, or steps of depth, that are widened at a time on their way to being packed.
constexpr Index strip_height = 16;
/// The most rows of the left factor that are packed or widened at a time.
constexpr Index most_block_rows = 16 * tile_rows;
/// A block of the right factor is at most this deep and this wide.
constexpr Index deepest_block = 640;
constexpr Index widest_block = 2048;

/// Half of the level 2 cache, within bounds, less room for what is fetched ahead.
Index right_block_floats() {
  static const Index floats = [] {
    Index cache_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return (std::clamp<Index>(cache_bytes / 2, 256 << 10, 1024 << 10) - (64 << 10)) / Index{sizeof(float)};
  }();
  return floats;
}

Index largest_part(Index size, Index unit, Index parts) { return divide_up(divide_up(size, unit), parts) * unit; }

}  // namespace

BlockedProduct::BlockedProduct(const Gemm& gemm)
    : gemm_(gemm),
      ops_(gemm.in_pairs ? pair_ops() : matrix_ops()),
      steps_per_float_(gemm.in_pairs ? 2 : 1),
      depth_(divide_up(gemm.depth, steps_per_float_)),
      skips_packing_(!gemm.right.lines_are_contiguous && gemm.rows <= few_rows && gemm.columns % line_floats == 0),
      parts_(divide_up(depth_, most_depth())),
      block_depth_(largest_part(depth_, line_floats, parts_)),
      // Widened rows should still be near the core when they are multiplied.
      block_rows_(gemm.left.lines_are_contiguous && !gemm.left.data.is_fp32() ? few_rows : most_block_rows) {}

Index BlockedProduct::most_depth() const {
  // The hardware's prefetcher can follow only so many rows of memory.
  if (skips_packing_ && gemm_.columns > few_rows) return 32;
  // Packing the left factor is repeated for each block of columns, so it calls for wide and shallow blocks.
  if (!gemm_.left.lines_are_contiguous) return 256;
  if (gemm_.right.lines_are_contiguous) return deepest_block;
  // The block is fetched in pieces as long as it is wide.
  constexpr Index least_columns = 160;
  return std::clamp(right_block_floats() / least_columns, deepest_block / 2, deepest_block);
}

Index BlockedProduct::block_columns() const {
  return std::min(round_up(divide_up(right_block_floats(), block_depth_), ops_.tile_columns), widest_block);
}

/// The extra line keeps the panels in different cache sets, and takes what pack_left writes past the end.
Index BlockedProduct::left_panel_stride() const { return tile_rows * block_depth_ + line_floats; }

void BlockedProduct::list_patches(Index threads, std::vector<Patch>& patches) const {
  // What fetching and packing one line costs, in multiply-adds for each step of depth.
  const Index row_cost = gemm_.left.lines_are_contiguous ? 8 : 24;
  constexpr Index column_cost = 24;
  const Index least_column_parts = divide_up(gemm_.columns, block_columns());
  const Index least_row_parts = stages_sums() ? divide_up(gemm_.rows, most_staged_rows) : 1;
  const Index most_column_parts =
      std::min(divide_up(gemm_.columns, ops_.tile_columns), least_column_parts + threads - 1);
  const Index most_row_parts = std::min(divide_up(gemm_.rows, tile_rows), least_row_parts + threads - 1);
  Index best = std::numeric_limits<Index>::max();
  Index down = 1;
  Index across = 1;
  for (Index column_parts = least_column_parts; column_parts <= most_column_parts; ++column_parts) {
    const Index columns = largest_part(gemm_.columns, ops_.tile_columns, column_parts);
    for (Index row_parts = least_row_parts; row_parts <= most_row_parts; ++row_parts) {
      const Index rows = largest_part(gemm_.rows, tile_rows, row_parts);
      const Index cost =
          divide_up(row_parts * column_parts, threads) * (rows * columns + rows * row_cost + columns * column_cost);
      if (cost >= best) continue;
      best = cost;
      down = row_parts;
      across = column_parts;
    }
  }
  for (Index index = 0; index < down * across; ++index) {
    patches.push_back({this, even_part(gemm_.rows, tile_rows, index / across, down),
                       even_part(gemm_.columns, ops_.tile_columns, index % across, across)});
  }
}

Index BlockedProduct::most_scratch() const {
  const Index columns = round_up(gemm_.columns, ops_.tile_columns);
  const Index right = std::min(right_block_floats() + deepest_block * ops_.tile_columns, deepest_block * columns);
  const Index left = most_block_rows / tile_rows * (tile_rows * deepest_block + line_floats);
  // A 16-bit result has a depth that does not follow the batch. With few rows its blocks may be wider.
  const Index sum_rows = std::min(round_up(gemm_.rows, tile_rows), stages_sums() ? most_staged_rows : block_rows_);
  const Index sums = gemm_.out.is_fp32() ? 0
                                         : std::max(sum_rows * std::min(columns, block_columns()),
                                                    few_rows * std::min(columns, widest_block));
  return right + left + strip_height * widest_block + sums;
}

BlockedProduct::Scratch BlockedProduct::carve(float* memory) const {
  const Index columns = std::min(round_up(gemm_.columns, ops_.tile_columns), block_columns());
  Carver carver(memory);
  return {carver.take(block_depth_ * columns),
          carver.take(block_rows_ / tile_rows * left_panel_stride()),
          carver.take(strip_height * std::max({block_depth_, columns, block_rows_})),
          {carver.take(0), columns}};
}

Lookahead BlockedProduct::ahead(const Factor& factor, Range lines, Index part) const {
  if (part == parts_) return {};
  const Range depth = depth_of(part);
  const Index steps = depth.size() * steps_per_float_;
  const Array first = factor.at(lines.begin, depth.begin * steps_per_float_);
  return factor.lines_are_contiguous ? Lookahead(first, factor.stride, lines.size(), steps)
                                     : Lookahead(first, factor.stride, steps, lines.size());
}

Lookahead BlockedProduct::right_ahead(Range columns, Index part) const { return ahead(gemm_.right, columns, part); }

/// As floats, in the order of the factor's memory: [lines, depth] or [depth, lines].
Rows BlockedProduct::read(const Factor& factor, Range lines, Range depth, float* scratch) const {
  const Index first_step = depth.begin * steps_per_float_;
  const Index steps = std::min(gemm_.depth, depth.end * steps_per_float_) - first_step;
  const Array first = factor.at(lines.begin, first_step);
  if (factor.lines_are_contiguous)
    return (gemm_.in_pairs ? pair_along_rows : as_fp32_rows)(first, factor.stride, lines.size(), steps, scratch);
  return (gemm_.in_pairs ? pair_across_rows : as_fp32_rows)(first, factor.stride, steps, lines.size(), scratch);
}

void BlockedProduct::multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const {
  const Index columns = sweep.columns.size();
  const Range depth = depth_of(sweep.part);
  const Index stride = gemm_.out_stride();
  const Array out = gemm_.out + (rows.begin * stride + sweep.columns.begin);
  const Rows staged{sweep.scratch.sums[stages_sums() ? sums_row : 0], sweep.scratch.sums.stride};
  const Rows sums = out.is_fp32() ? Rows{out.floats(), stride} : staged;
  if (!out.is_fp32() && gemm_.accumulate && sweep.part == 0) widen_rows(out, stride, rows.size(), columns, sums);

  const LeftOperand left = left_block(rows, depth, sweep.scratch);
  Lookahead next_left;
  if (!left.is_cold) next_left = ahead(gemm_.left, next_rows, sweep.part + (next_rows.begin < rows.end ? 1 : 0));
  ops_.multiply({.left = left,
                 .right = sweep.right,
                 .out = sums,
                 .rows = rows.size(),
                 .columns = columns,
                 .depth = depth.size(),
                 .accumulate = gemm_.accumulate || sweep.part > 0,
                 .first_ahead = &next_left,
                 .second_ahead = &sweep.next_right});

  if (out.is_fp32() || sweep.part + 1 < parts_) return;
  const RowOps& convert = row_ops();
  for (Index row = 0; row < rows.size(); ++row) convert.narrow(sums[row], out + row * stride, columns);
}

LeftOperand BlockedProduct::left_block(Range rows, Range depth, const Scratch& scratch) const {
  const Factor& left = gemm_.left;
  if (left.lines_are_contiguous) {
    const Rows block = read(left, rows, depth, scratch.left);
    return {.data = block.data, .row_stride = block.stride, .is_cold = left.data.is_fp32()};
  }
  pack_interleaved(left, rows, depth, ops_.pack_left, tile_rows, {scratch.left, left_panel_stride()}, scratch.strip);
  return {.data = scratch.left, .row_stride = 1, .depth_stride = tile_rows, .panel_stride = left_panel_stride()};
}

RightOperand BlockedProduct::pack_right(Range columns, Index part, const Scratch& scratch) const {
  const Factor& right = gemm_.right;
  const Range depth = depth_of(part);
  if (skips_packing_) {
    const Rows block = read(right, columns, depth, scratch.right);
    return {block.data, block.stride, ops_.tile_columns};
  }
  const Rows panels{scratch.right, depth.size() * ops_.tile_columns};
  if (right.lines_are_contiguous) {
    pack_transposed(columns, depth, panels, scratch.strip);
  } else {
    pack_interleaved(right, columns, depth, ops_.pack_right, ops_.tile_columns, panels, scratch.strip);
  }
  return {panels.data, ops_.tile_columns, panels.stride};
}

void BlockedProduct::pack_interleaved(const Factor& factor, Range lines, Range depth,
                                      decltype(MatrixOps::pack_left) pack, Index panel_width, Rows panels,
                                      float* strip) const {
  for (Index first = depth.begin; first < depth.end; first += strip_height) {
    const Range steps{first, std::min(depth.end, first + strip_height)};
    pack(read(factor, lines, steps, strip), steps.size(), lines.size(),
         {panels.data + (first - depth.begin) * panel_width, panels.stride});
  }
}

void BlockedProduct::pack_transposed(Range columns, Range depth, Rows panels, float* strip) const {
  const Index width = ops_.tile_columns;
  // The padding is multiplied too, and leftover bits there could be slow subnormal numbers.
  if (columns.size() % width != 0) std::fill_n(panels[columns.size() / width], panels.stride, 0.0F);
  const Index step = std::min(strip_height, width);
  for (Index done = 0; done < columns.size(); done += step) {
    const Range lines{columns.begin + done, std::min(columns.end, columns.begin + done + step)};
    ops_.transpose(read(gemm_.right, lines, depth, strip), lines.size(), depth.size(),
                   {panels[done / width] + done % width, width});
  }
}

}  // namespace keel::cpu
