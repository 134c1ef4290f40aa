#include "kernels/cpu/amx/tile_product.h"

#include <algorithm>
#include <tuple>

#include "kernels/cpu/workspace.h"

namespace keel::cpu::amx {
namespace {

/// A block of an interleaved left factor has this many rows, so that it is read in runs of several cache lines.
constexpr Index most_block_rows = 4 * step;
/// The next block of the right factor is fetched during the last so many rows, so that it is still cached when packed.
constexpr Index rows_that_fetch = 512;

/// A deeper panel would not stay near the core, and a shallower one would read and write the sums more often.
Index deepest_block(Index pieces) { return pieces == 1 ? 768 : 384; }

}  // namespace

bool TileProduct::suits(const Gemm& gemm) {
  const Index least = gemm.left.data.is_fp32() ? 48 : 1;
  return gemm.units.tiles != nullptr && std::min({gemm.rows, gemm.columns, gemm.depth}) >= least;
}

Index TileProduct::right_block_floats() { return level_2_cache_bytes() / 2 / Index{sizeof(float)}; }

BlockedProduct::Blocks TileProduct::cut(const Gemm& gemm) {
  const Index pieces = pieces_of(gemm.left.data.storage);
  const Index parts = divide_up(gemm.depth, deepest_block(pieces));
  const Index depth = largest_part(gemm.depth, step, parts);
  const Index line_cost = pieces == 1 ? 128 : 48;
  return {.tile_rows = step,
          .tile_columns = step,
          .depth_step = step,
          .parts = parts,
          .rows = gemm.left.lines_are_contiguous ? step : most_block_rows,
          .columns = right_block_floats() / Panels::floats_for(step, depth, pieces) * step,
          .depth = depth,
          .row_cost = line_cost,
          .column_cost = line_cost};
}

TileProduct::TileProduct(const Gemm& gemm)
    : BlockedProduct(gemm, cut(gemm)), ops_(*gemm.units.tiles), pieces_(pieces_of(gemm.left.data.storage)) {}

Index TileProduct::most_scratch() const {
  const Index depth = deepest_block(pieces_);
  // A 16-bit result has a depth that does not follow the batch.
  const Index sum_rows = stages_sums() ? std::min(gemm_.rows, most_staged_rows) : 0;
  return std::min(right_block_floats(), Panels::floats_for(gemm_.columns, depth, pieces_)) +
         Panels::floats_for(most_block_rows, depth, pieces_) + sum_rows * (widest_patch() + line_floats);
}

BlockedProduct::Scratch TileProduct::carve(float* memory) const {
  const Index columns = widest_patch();
  Carver carver(memory);
  return {carver.take(Panels::floats_for(columns, blocks_.depth, pieces_)),
          carver.take(Panels::floats_for(blocks_.rows, blocks_.depth, pieces_)),
          nullptr,
          {carver.take(0), columns + line_floats}};  // The extra line spreads the rows over the cache's sets.
}

void TileProduct::pack_right(Sweep& sweep) const {
  const Range depth = depth_of(sweep.part);
  ops_.pack(gemm_.right.from(sweep.columns.begin, depth.begin), sweep.columns.size(), depth.size(), Side::right,
            {sweep.scratch.right, pieces_, depth.size()});
}

void TileProduct::multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const {
  const Range depth = depth_of(sweep.part);
  Lookahead next_left = left_ahead(sweep, rows, next_rows);
  PanelProduct product{.left = {sweep.scratch.left, pieces_, depth.size()},
                       .right = {sweep.scratch.right, pieces_, depth.size()},
                       .rows = rows.size(),
                       .columns = sweep.columns.size(),
                       .depth = depth.size(),
                       .out = gemm_.out + (rows.begin * gemm_.out_stride() + sweep.columns.begin),
                       .out_stride = gemm_.out_stride(),
                       .first_ahead = {&next_left, next_left.lines_left()}};
  if (sweep.rows_left <= rows_that_fetch)
    product.second_ahead = {&sweep.next_right, sweep.next_right.lines_left() * rows.size() / sweep.rows_left};
  if (gemm_.accumulate || sweep.part > 0) {
    product.start = product.out;
    product.start_stride = product.out_stride;
  }
  if (stages_sums()) {
    const Array staged{sweep.scratch.sums[sums_row]};
    if (sweep.part > 0) std::tie(product.start, product.start_stride) = std::pair(staged, sweep.scratch.sums.stride);
    if (sweep.part + 1 < parts())
      std::tie(product.out, product.out_stride) = std::pair(staged, sweep.scratch.sums.stride);
  }
  ops_.pack(gemm_.left.from(rows.begin, depth.begin), rows.size(), depth.size(), Side::left, product.left);
  const TileScope scope(&ops_);
  ops_.multiply(product);
}

}  // namespace keel::cpu::amx
