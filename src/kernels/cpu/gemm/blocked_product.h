#pragma once

#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/lookahead.h"

namespace keel::cpu {

class BlockedProduct;

/// A rectangle of a product's result, as wide as a block of the right factor.
struct Patch {
  const BlockedProduct* product = nullptr;
  Range rows;
  Range columns;
};

/// Cuts a product into blocks for the caches. A patch is summed a part of the depth at a time. For each, a block of the
/// right factor is packed, and stays in the core's level 2 cache while the rows of the left factor stream past. A
/// subclass packs and multiplies for one of the processor's units.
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
    Index rows_left;
    Scratch scratch;
    Rows right;  ///< What pack_right() left, in the subclass's own terms.
    Lookahead next_right;
  };

  virtual ~BlockedProduct() = default;

  const Gemm& gemm() const { return gemm_; }
  Index parts() const { return blocks_.parts; }
  /// The rows to give multiply() at a time.
  Index block_rows() const { return blocks_.rows; }
  /// Whether a patch's sums wait in its Scratch from one part to the next.
  bool stages_sums() const { return !gemm_.out.is_fp32() && parts() > 1; }
  /// Whoever takes rows over must pack the right factor again, which costs about half as much as multiplying this many.
  Index least_rows_taken_over() const { return 2 * blocks_.column_cost; }

  /// Appends the grid that so many threads of equal speed finish first.
  void list_patches(Index threads, std::vector<Patch>& patches) const;
  Lookahead right_ahead(Range columns, Index part) const { return ahead(gemm_.right, columns, part); }

  /// A bound on one thread's floats that holds for any grid, so that a short micro-batch needs no more than a full one.
  virtual Index most_scratch() const = 0;
  virtual Scratch carve(float* memory) const = 0;
  virtual void pack_right(Sweep& sweep) const = 0;
  /// `next_rows` follow in the same part, or else in the next. The sums of `rows` start at `sums_row` of the Scratch.
  virtual void multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const = 0;

 protected:
  struct Blocks {
    Index tile_rows;  ///< A patch is cut between tiles, and the depth between steps.
    Index tile_columns;
    Index depth_step;
    Index parts;
    Index rows;
    Index columns;
    Index depth;     ///< Of the largest part.
    Index row_cost;  ///< What fetching and packing one line costs, in multiply-adds for each step of depth.
    Index column_cost;
  };

  /// A 16-bit result is summed in fp32 scratch memory, which this bounds.
  static constexpr Index most_staged_rows = 768;

  BlockedProduct(const Gemm& gemm, const Blocks& blocks) : gemm_(gemm), blocks_(blocks) {}

  static Index level_2_cache_bytes();
  static Index largest_part(Index size, Index unit, Index parts) {
    return divide_up(divide_up(size, unit), parts) * unit;
  }

  Range depth_of(Index part) const { return even_part(gemm_.depth, blocks_.depth_step, part, parts()); }
  /// The block of the left factor that multiply() gets after `rows`.
  Lookahead left_ahead(const Sweep& sweep, Range rows, Range next_rows) const {
    return ahead(gemm_.left, next_rows, sweep.part + (next_rows.begin < rows.end ? 1 : 0));
  }

  const Gemm& gemm_;
  const Blocks blocks_;

 private:
  Lookahead ahead(const Factor& factor, Range lines, Index part) const;
};

}  // namespace keel::cpu
