#pragma once

#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/matrix_ops.h"

namespace keel::cpu {

class BlockedProduct;

/// A rectangle of a product's result, as wide as a block of the right factor.
struct Patch {
  const BlockedProduct* product = nullptr;
  Range rows;
  Range columns;
};

/// Cuts a product into blocks for the caches. A patch is summed a part of the depth at a time. For each, a block of the
/// right factor is packed, and stays in the core's level 2 cache while the rows of the left factor stream past.
///
/// Depth is counted in floats, which hold two steps each if the product is in pairs.
class BlockedProduct {
 public:
  struct Scratch {
    float* right;
    float* left;
    float* strip;
    Rows sums;  ///< Of a 16-bit result.
  };

  /// One part of the depth of one patch.
  struct Sweep {
    Range columns;
    Index part;
    Scratch scratch;
    RightOperand right;
    Lookahead next_right;
  };

  /// Up to this many rows, a product is as fast as its right factor can be read.
  static constexpr Index few_rows = 4 * tile_rows;

  explicit BlockedProduct(const Gemm& gemm);

  const Gemm& gemm() const { return gemm_; }
  Index parts() const { return parts_; }
  /// The rows to give multiply() at a time.
  Index block_rows() const { return block_rows_; }
  /// Whether a patch's sums wait in its Scratch from one part to the next.
  bool stages_sums() const { return !gemm_.out.is_fp32() && parts_ > 1; }

  /// Appends the grid that so many threads of equal speed finish first.
  void list_patches(Index threads, std::vector<Patch>& patches) const;
  /// A bound on one thread's floats that holds for any grid, so that a short micro-batch needs no more than a full one.
  Index most_scratch() const;
  Scratch carve(float* memory) const;

  Lookahead right_ahead(Range columns, Index part) const;
  RightOperand pack_right(Range columns, Index part, const Scratch& scratch) const;
  /// `next_rows` follow in the same part, or else in the next. The sums of `rows` start at `sums_row` of the Scratch.
  void multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const;

 private:
  Range depth_of(Index part) const { return even_part(depth_, line_floats, part, parts_); }
  Index most_depth() const;
  Index block_columns() const;
  Index left_panel_stride() const;
  Lookahead ahead(const Factor& factor, Range lines, Index part) const;
  Rows read(const Factor& factor, Range lines, Range depth, float* scratch) const;
  LeftOperand left_block(Range rows, Range depth, const Scratch& scratch) const;
  void pack_interleaved(const Factor& factor, Range lines, Range depth, decltype(MatrixOps::pack_left) pack,
                        Index panel_width, Rows panels, float* strip) const;
  void pack_transposed(Range columns, Range depth, Rows panels, float* strip) const;

  const Gemm& gemm_;
  const MatrixOps& ops_;
  Index steps_per_float_;
  Index depth_;
  /// An interleaved right factor that meets only a few rows is not worth packing.
  bool skips_packing_;
  Index parts_;
  Index block_depth_;
  Index block_rows_;
};

}  // namespace keel::cpu
