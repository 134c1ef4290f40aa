#pragma once

#include "kernels/cpu/gemm/blocked_product.h"
#include "kernels/cpu/gemm/matrix_ops.h"

namespace keel::cpu {

/// A product on the vector unit. Here depth is counted in floats, which hold two steps each if it is in pairs.
class VectorProduct final : public BlockedProduct {
 public:
  /// Up to this many rows, a product is as fast as its right factor can be read.
  static constexpr Index few_rows = 4 * tile_rows;

  explicit VectorProduct(const Gemm& gemm);

  Index most_scratch() const override;
  Scratch carve(float* memory) const override;
  void pack_right(Sweep& sweep) const override;
  void multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const override;

 private:
  static Index right_block_floats();
  static Index most_depth(const Gemm& gemm);
  static Blocks cut(const Gemm& gemm);

  Range floats_of(Index part) const;
  Index left_panel_stride() const;
  Rows read(const Factor& factor, Range lines, Range depth, float* scratch) const;
  LeftOperand left_block(Range rows, Range depth, const Scratch& scratch) const;
  RightOperand right_block(const Sweep& sweep) const;
  void pack_interleaved(const Factor& factor, Range lines, Range depth, decltype(MatrixOps::pack_left) pack,
                        Index panel_width, Rows panels, float* strip) const;
  void pack_transposed(Range columns, Range depth, Rows panels, float* strip) const;

  const MatrixOps& ops_;
  Index steps_per_float_;
  Index block_depth_;
};

}  // namespace keel::cpu
