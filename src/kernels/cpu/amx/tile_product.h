#pragma once

#include "kernels/cpu/amx/amx.h"
#include "kernels/cpu/gemm/blocked_product.h"

namespace keel::cpu::amx {

/// A product on the matrix unit, of factors that are both bf16 or both fp32.
class TileProduct final : public BlockedProduct {
 public:
  /// Whether the Gemm may use the unit, and is large enough to repay the packing.
  static bool suits(const Gemm& gemm);

  explicit TileProduct(const Gemm& gemm);

  Index most_scratch() const override;
  Scratch carve(float* memory) const override;
  void pack_right(Sweep& sweep) const override;
  void multiply(Sweep& sweep, Range rows, Range next_rows, Index sums_row) const override;

 private:
  static Index right_block_floats();
  static Blocks cut(const Gemm& gemm);

  Index widest_patch() const { return std::min(round_up(gemm_.columns, step), blocks_.columns); }

  const Ops& ops_;
  Index pieces_;
};

}  // namespace keel::cpu::amx
