#include "kernels/cpu/gemm/vector_product.h"

#include <algorithm>

#include "kernels/cpu/gemm/stage.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// The 16-bit lines, or steps of depth, that are widened at a time on their way to being packed.
constexpr Index strip_height = 16;
/// The most rows of the left factor that are packed or widened at a time.
constexpr Index most_block_rows = 16 * tile_rows;
/// A block of the right factor is at most this deep and this wide.
constexpr Index deepest_block = 640;
constexpr Index widest_block = 2048;

const MatrixOps& ops_for(const Gemm& gemm) { return gemm.units.pairs ? pair_ops() : matrix_ops(); }

Index steps_per_float(const Gemm& gemm) { return gemm.units.pairs ? 2 : 1; }

/// An interleaved right factor that meets only a few rows is not worth packing.
bool skips_packing(const Gemm& gemm) {
  return !gemm.right.lines_are_contiguous && gemm.rows <= VectorProduct::few_rows && gemm.columns % line_floats == 0;
}

}  // namespace

/// Half of the level 2 cache, less room for what is fetched ahead.
Index VectorProduct::right_block_floats() { return (level_2_cache_bytes() / 2 - (64 << 10)) / Index{sizeof(float)}; }

Index VectorProduct::most_depth(const Gemm& gemm) {
  // The hardware's prefetcher can follow only so many rows of memory.
  if (skips_packing(gemm) && gemm.columns > few_rows) return 32;
  // Packing the left factor is repeated for each block of columns, so it calls for wide and shallow blocks.
  if (!gemm.left.lines_are_contiguous) return 256;
  if (gemm.right.lines_are_contiguous) return deepest_block;
  // The block is fetched in pieces as long as it is wide.
  constexpr Index least_columns = 160;
  return std::clamp(right_block_floats() / least_columns, deepest_block / 2, deepest_block);
}

BlockedProduct::Blocks VectorProduct::cut(const Gemm& gemm) {
  const Index tile_columns = ops_for(gemm).tile_columns;
  const Index floats = divide_up(gemm.depth, steps_per_float(gemm));
  const Index parts = divide_up(floats, most_depth(gemm));
  const Index block_depth = largest_part(floats, line_floats, parts);
  return {.tile_rows = tile_rows,
          .tile_columns = tile_columns,
          .depth_step = line_floats * steps_per_float(gemm),
          .parts = parts,
          // Widened rows should still be near the core when they are multiplied.
          .rows = gemm.left.lines_are_contiguous && !gemm.left.data.is_fp32() ? few_rows : most_block_rows,
          .columns = std::min(round_up(divide_up(right_block_floats(), block_depth), tile_columns), widest_block),
          .depth = block_depth * steps_per_float(gemm),
          .row_cost = gemm.left.lines_are_contiguous ? 8 : 24,
          .column_cost = 24};
}

VectorProduct::VectorProduct(const Gemm& gemm)
    : BlockedProduct(gemm, cut(gemm)),
      ops_(ops_for(gemm)),
      steps_per_float_(steps_per_float(gemm)),
      block_depth_(blocks_.depth / steps_per_float_) {}

Range VectorProduct::floats_of(Index part) const {
  const Range steps = depth_of(part);
  return {steps.begin / steps_per_float_, divide_up(steps.end, steps_per_float_)};
}

/// The extra line keeps the panels in different cache sets, and takes what pack_left writes past the end.
Index VectorProduct::left_panel_stride() const { return tile_rows * block_depth_ + line_floats; }

Index VectorProduct::most_scratch() const {
  const Index columns = round_up(gemm_.columns, ops_.tile_columns);
  const Index right = std::min(right_block_floats() + deepest_block * ops_.tile_columns, deepest_block * columns);
  const Index left = most_block_rows / tile_rows * (tile_rows * deepest_block + line_floats);
  // A 16-bit result has a depth that does not follow the batch. With few rows its blocks may be wider.
  const Index sum_rows = std::min(round_up(gemm_.rows, tile_rows), stages_sums() ? most_staged_rows : blocks_.rows);
  const Index sums = gemm_.out.is_fp32() ? 0
                                         : std::max(sum_rows * std::min(columns, blocks_.columns),
                                                    few_rows * std::min(columns, widest_block));
  return right + left + strip_height * widest_block + sums;
}

BlockedProduct::Scratch VectorProduct::carve(float* memory) const {
  const Index columns = std::min(round_up(gemm_.columns, ops_.tile_columns), blocks_.columns);
  Carver carver(memory);
  return {carver.take(block_depth_ * columns),
          carver.take(blocks_.rows / tile_rows * left_panel_stride()),
          carver.take(strip_height * std::max({block_depth_, columns, blocks_.rows})),
          {carver.take(0), columns}};
}

/// As floats, in the order of the factor's memory: [lines, depth] or [depth, lines].
Rows VectorProduct::read(const Factor& factor, Range lines, Range depth, float* scratch) const {
  const Index first_step = depth.begin * steps_per_float_;
  const Index steps = std::min(gemm_.depth, depth.end * steps_per_float_) - first_step;
  const Array first = factor.at(lines.begin, first_step);
  if (factor.lines_are_contiguous)
    return (gemm_.units.pairs ? as_pair_rows : as_fp32_rows)(first, factor.stride, lines.size(), steps, scratch);
  return (gemm_.units.pairs ? pair_across_rows : as_fp32_rows)(first, factor.stride, steps, lines.size(), scratch);
}

void VectorProduct::multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const {
  const Index columns = sweep.columns.size();
  const Range depth = floats_of(sweep.part);
  const Index stride = gemm_.out_stride();
  const Array out = gemm_.out + (rows.begin * stride + sweep.columns.begin);
  const Rows staged{sweep.scratch.sums[stages_sums() ? sums_row : 0], sweep.scratch.sums.stride};
  const Rows sums = out.is_fp32() ? Rows{out.floats(), stride} : staged;
  if (!out.is_fp32() && gemm_.accumulate && sweep.part == 0) widen_rows(out, stride, rows.size(), columns, sums);

  const bool rounds = !out.is_fp32() && sweep.part + 1 == parts();
  const LeftOperand left = left_block(rows, depth, sweep.scratch);
  Lookahead next_left;
  if (!left.is_cold) next_left = left_ahead(sweep, rows, next_rows);
  ops_.multiply({.left = left,
                 .right = right_block(sweep),
                 .out = sums,
                 .rows = rows.size(),
                 .columns = columns,
                 .depth = depth.size(),
                 .accumulate = gemm_.accumulate || sweep.part > 0,
                 .first_ahead = &next_left,
                 .second_ahead = &sweep.next_right,
                 .rounded = rounds ? Rows{out.floats(), stride / 2} : Rows{}});

  if (!rounds) return;
  const RowOps& convert = row_ops();
  for (Index row = 0; row < rows.size(); ++row) convert.narrow(sums[row], out + row * stride, columns);
}

LeftOperand VectorProduct::left_block(Range rows, Range depth, const Scratch& scratch) const {
  const Factor& left = gemm_.left;
  if (left.lines_are_contiguous) {
    const Rows block = read(left, rows, depth, scratch.left);
    return {.data = block.data, .row_stride = block.stride, .is_cold = block.data != scratch.left};
  }
  pack_interleaved(left, rows, depth, ops_.pack_left, tile_rows, {scratch.left, left_panel_stride()}, scratch.strip);
  return {.data = scratch.left, .row_stride = 1, .depth_stride = tile_rows, .panel_stride = left_panel_stride()};
}

void VectorProduct::pack_right(Sweep& sweep) const {
  const Factor& right = gemm_.right;
  const Range depth = floats_of(sweep.part);
  const Rows panels{sweep.scratch.right, depth.size() * ops_.tile_columns};
  if (skips_packing(gemm_)) {
    sweep.right = read(right, sweep.columns, depth, panels.data);
    return;
  }
  if (right.lines_are_contiguous) {
    pack_transposed(sweep.columns, depth, panels, sweep.scratch.strip);
  } else {
    pack_interleaved(right, sweep.columns, depth, ops_.pack_right, ops_.tile_columns, panels, sweep.scratch.strip);
  }
  sweep.right = panels;
}

RightOperand VectorProduct::right_block(const Sweep& sweep) const {
  const auto [data, stride] = sweep.right;
  return skips_packing(gemm_) ? RightOperand{data, stride, ops_.tile_columns}
                              : RightOperand{data, ops_.tile_columns, stride};
}

void VectorProduct::pack_interleaved(const Factor& factor, Range lines, Range depth,
                                     decltype(MatrixOps::pack_left) pack, Index panel_width, Rows panels,
                                     float* strip) const {
  for (Index first = depth.begin; first < depth.end; first += strip_height) {
    const Range steps{first, std::min(depth.end, first + strip_height)};
    pack(read(factor, lines, steps, strip), steps.size(), lines.size(),
         {panels.data + (first - depth.begin) * panel_width, panels.stride});
  }
}

void VectorProduct::pack_transposed(Range columns, Range depth, Rows panels, float* strip) const {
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
