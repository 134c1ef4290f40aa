#pragma once

#include "kernels/cpu/gemm/lookahead.h"

namespace keel::cpu {

/// The height of the tile of a product that is held in registers.
constexpr Index tile_rows = 6;

/// Element (i, p) is at data[i / tile_rows * panel_stride + i % tile_rows * row_stride + p * depth_stride].
struct LeftOperand {
  const float* data = nullptr;
  Index row_stride = 0;
  Index depth_stride = 1;
  Index panel_stride = tile_rows * row_stride;
  bool is_cold = false;  ///< Rows are contiguous and not yet in the cache, so the next ones are prefetched.
};

/// Element (p, j) is at data[j / tile_columns * panel_stride + p * depth_stride + j % tile_columns]. Rows must be
/// readable up to a multiple of line_floats.
struct RightOperand {
  const float* data = nullptr;
  Index depth_stride = 0;
  Index panel_stride = 0;
};

/// out [rows, columns] = left [rows, depth] x right [depth, columns], plus `out` if `accumulate`.
struct BlockProduct {
  LeftOperand left;
  RightOperand right;
  Rows out;
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  bool accumulate = false;
  /// Fetched in this order. Both are null if the operands and the result stay in the cache.
  Lookahead* first_ahead = nullptr;
  Lookahead* second_ahead = nullptr;
  /// Optional: the 16-bit rows into which the caller will round `out`, as floats. They are fetched too.
  Rows rounded;
};

/// Single-threaded work on fp32 blocks that fit in the cache.
struct MatrixOps {
  Index vector_floats;
  /// The width of the tile that is held in registers.
  Index tile_columns;
  void (*multiply)(const BlockProduct& product);
  /// `from` is [rows, columns].
  void (*transpose)(Rows from, Index rows, Index columns, Rows to);
  /// Cuts `from` [depth, count] into panels [depth, tile_rows], which start `to.stride` apart. It may write
  /// two floats past a panel's last row.
  void (*pack_left)(Rows from, Index depth, Index count, Rows to);
  /// Likewise into panels [depth, tile_columns], padding a partial vector with zeros.
  void (*pack_right)(Rows from, Index depth, Index count, Rows to);
  /// Takes that many steps of multiply-adds that touch no memory, and returns how many floats they summed into.
  double (*spin)(Index steps);
};

/// For the best instruction set of this processor.
const MatrixOps& matrix_ops();

/// The same for operands in which each float's bits are a pair of bf16 numbers: two steps of depth. The sums are fp32.
/// Highway emulates the instruction where the processor has none.
const MatrixOps& pair_ops();

/// Rounds fp32 [rows, width] to such pairs: of two neighbours in a row, or in a column. An odd one out is paired with
/// zero.
struct PairRounding {
  void (*along_rows)(Rows from, Index rows, Index width, Rows to);
  void (*across_rows)(Rows from, Index rows, Index width, Rows to);
};
const PairRounding& pair_rounding();

/// Whether the processor should multiply bf16 faster in pairs than widened.
bool pairs_are_faster();

}  // namespace keel::cpu
